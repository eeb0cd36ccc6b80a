# A made-up day of a web shop, from an empty cluster. docs/simulate.md explains the annotations.
#
#   davit simulate -f examples/day.yaml --duration 24h --compare=--consolidation --html report.html
apiVersion: davit.dev/v1alpha1
kind: NodeGroup
metadata: {name: compute-8}
spec:
  maxSize: 100
  hourlyPrice: 0.34
  template:
    status:
      allocatable: {cpu: 7910m, memory: 14Gi}
---
apiVersion: davit.dev/v1alpha1
kind: NodeGroup
metadata: {name: compute-16}
spec:
  maxSize: 100
  hourlyPrice: 0.68
  template:
    status:
      allocatable: {cpu: 15890m, memory: 29Gi}
---
apiVersion: davit.dev/v1alpha1
kind: NodeGroup
metadata:
  name: general-4
  annotations:
    simulate.davit.dev/faults: stockout 18h-19h
spec:
  maxSize: 100
  hourlyPrice: 0.192
  template:
    status:
      allocatable: {cpu: 3920m, memory: 14Gi}
---
apiVersion: davit.dev/v1alpha1
kind: NodeGroup
metadata: {name: general-16}
spec:
  maxSize: 100
  hourlyPrice: 0.768
  template:
    status:
      allocatable: {cpu: 15890m, memory: 59Gi}
---
apiVersion: davit.dev/v1alpha1
kind: NodeGroup
metadata: {name: memory-8}
spec:
  maxSize: 100
  hourlyPrice: 0.504
  template:
    status:
      allocatable: {cpu: 7910m, memory: 59Gi}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs, namespace: monitoring}
spec:
  selector: {matchLabels: {app: logs}}
  template:
    metadata: {labels: {app: logs}}
    spec:
      tolerations: [{operator: Exists}]
      containers:
      - {name: logs, image: logs, resources: {requests: {cpu: 200m, memory: 256Mi}}}
---
# Traffic peaks at lunch and in the evening.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
  annotations:
    simulate.davit.dev/replicas: 0h=24, 5h=16, 7h=30, 10h=100, 13h=120, 16h=90, 20h=150, 22h=70, 24h=26
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - {name: web, image: web, resources: {requests: {cpu: 1, memory: 1536Mi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  maxUnavailable: 25%
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
  namespace: shop
  annotations:
    simulate.davit.dev/replicas: 0h=12, 6h=10, 10h=36, 13h=44, 16h=34, 20h=52, 24h=12
spec:
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers:
      - {name: api, image: api, resources: {requests: {cpu: 1500m, memory: 4Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: search
  namespace: shop
  annotations:
    simulate.davit.dev/replicas: 0h=4, 7h=4, 11h=12, 21h=14, 23h=4
spec:
  selector: {matchLabels: {app: search}}
  template:
    metadata: {labels: {app: search}}
    spec:
      containers:
      - {name: search, image: search, resources: {requests: {cpu: 2, memory: 12Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cache, namespace: shop}
spec:
  replicas: 4
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      containers:
      - {name: cache, image: cache, resources: {requests: {cpu: 500m, memory: 14Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: cache, namespace: shop}
spec:
  selector: {matchLabels: {app: cache}}
  maxUnavailable: 1
---
# A nightly batch starts all at once, and tails off.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reports
  namespace: shop
  annotations:
    simulate.davit.dev/replicas: 0h=0, 2h=0, 2h=20, 3h30m=20, 4h30m=0
spec:
  selector: {matchLabels: {app: reports}}
  template:
    metadata: {labels: {app: reports}}
    spec:
      containers:
      - {name: reports, image: reports, resources: {requests: {cpu: 3500m, memory: 6Gi}}}
