# A made-up cluster: five node groups, three nodes, and more work than they can hold.
#
#   davit plan -f examples/cluster.yaml
#   davit explain pod/shop/render-0 -f examples/cluster.yaml
apiVersion: davit.dev/v1alpha1
kind: NodeGroup
metadata: {name: general}
spec:
  maxSize: 100
  hourlyPrice: 0.384
  template:
    status:
      allocatable: {cpu: 7910m, memory: 29Gi}
---
apiVersion: davit.dev/v1alpha1
kind: NodeGroup
metadata: {name: compute}
spec:
  maxSize: 100
  hourlyPrice: 0.68
  template:
    status:
      allocatable: {cpu: 15890m, memory: 29Gi}
---
apiVersion: davit.dev/v1alpha1
kind: NodeGroup
metadata: {name: memory}
spec:
  maxSize: 100
  hourlyPrice: 0.504
  template:
    status:
      allocatable: {cpu: 7910m, memory: 59Gi}
---
apiVersion: davit.dev/v1alpha1
kind: NodeGroup
metadata: {name: gpu}
spec:
  maxSize: 4
  hourlyPrice: 1.006
  template:
    spec:
      taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
    status:
      allocatable: {cpu: 3920m, memory: 14Gi, nvidia.com/gpu: 1}
---
apiVersion: davit.dev/v1alpha1
kind: NodeGroup
metadata: {name: storage}
spec:
  maxSize: 3
  hourlyPrice: 0.686
  template:
    spec:
      taints: [{key: storage, effect: NoSchedule}]
    status:
      allocatable: {cpu: 7910m, memory: 59Gi}
---
apiVersion: v1
kind: Node
metadata: {name: general-1, labels: {davit.dev/group: general}}
status:
  allocatable: {cpu: 7910m, memory: 29Gi}
---
apiVersion: v1
kind: Node
metadata: {name: storage-1, labels: {davit.dev/group: storage}}
spec:
  taints: [{key: storage, effect: NoSchedule}]
status:
  allocatable: {cpu: 7910m, memory: 59Gi}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-1, labels: {davit.dev/group: gpu}}
spec:
  taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
status:
  allocatable: {cpu: 3920m, memory: 14Gi, nvidia.com/gpu: 1}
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
      - {name: logs, image: logs, resources: {requests: {cpu: 400m, memory: 512Mi}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: monitoring}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      containers:
      - {name: agent, image: agent, resources: {requests: {cpu: 600m, memory: 512Mi}}}
---
# One database that is running, and may not be disturbed.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  replicas: 1
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      tolerations: [{key: storage, operator: Exists}]
      containers:
      - {name: db, image: db, resources: {requests: {cpu: 3, memory: 24Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: db-0, namespace: shop, labels: {app: db}}
spec:
  nodeName: storage-1
  tolerations: [{key: storage, operator: Exists}]
  containers:
  - {name: db, image: db, resources: {requests: {cpu: 3, memory: 24Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: db, namespace: shop}
spec:
  selector: {matchLabels: {app: db}}
  minAvailable: 1
---
# These have no pods in the file, so their pods are waiting.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 24
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - {name: web, image: web, resources: {requests: {cpu: 2, memory: 3Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: search, namespace: shop}
spec:
  replicas: 7
  selector: {matchLabels: {app: search}}
  template:
    metadata: {labels: {app: search}}
    spec:
      containers:
      - {name: search, image: search, resources: {requests: {cpu: 1500m, memory: 14Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: render, namespace: shop}
spec:
  replicas: 1
  selector: {matchLabels: {app: render}}
  template:
    metadata: {labels: {app: render}}
    spec:
      containers:
      - {name: render, image: render, resources: {requests: {cpu: 15, memory: 8Gi}}}
