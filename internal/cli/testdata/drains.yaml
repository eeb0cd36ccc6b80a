# Large pods bring five nodes and leave after an hour. The small ones, spread over those nodes, are then drained together.
apiVersion: davit.dev/v1alpha1
kind: NodeGroup
metadata: {name: general}
spec:
  maxSize: 9
  hourlyPrice: 1
  template:
    metadata:
      annotations: {delay-deletion.cluster-autoscaler.kubernetes.io/balancer: "true"}
    status: {allocatable: {cpu: 4, memory: 16Gi}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec: {containers: [{name: c, image: c, resources: {requests: {cpu: 100m}}}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: large, annotations: {simulate.davit.dev/replicas: "0h=4, 30m=4, 30m=5, 1h=5, 1h=0"}}
spec:
  selector: {matchLabels: {app: large}}
  template:
    metadata: {labels: {app: large}}
    spec: {containers: [{name: c, image: c, resources: {requests: {cpu: 3}}}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: small, annotations: {simulate.davit.dev/replicas: "0h=0, 5m=0, 5m=8"}}
spec:
  selector: {matchLabels: {app: small}}
  template:
    metadata: {labels: {app: small}}
    spec:
      tolerations: [{key: ToBeDeletedByClusterAutoscaler, operator: Exists}]
      containers: [{name: c, image: c, resources: {requests: {cpu: 200m}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: small}
spec: {selector: {matchLabels: {app: small}}, maxUnavailable: 1}
