apiVersion: v2
name: davit
description: A node autoscaler for Kubernetes, and a cloud controller manager for AWS and Azure
type: application
version: 0.1.0
appVersion: v0.1.0
keywords: [autoscaler, cluster-autoscaler, cloud-controller-manager]
