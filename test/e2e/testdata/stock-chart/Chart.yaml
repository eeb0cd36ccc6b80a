# A stand-in with the names, command, probe and role that Cluster Autoscaler's chart gives a release.
apiVersion: v2
name: cluster-autoscaler
version: 9.59.0
