apiVersion: rig/v1
kind: Scenario
about: One pod runs on a node that it fills, and two more need a node each.
cloud: {bootTime: 0s, joinTime: 0s, jitter: 0s}
settle: 1s
timeout: 3m
lowerBound: 0.375
expect:
  sizes: {g: 3}
  maxLaunched: 2
---
apiVersion: davit.dev/v1alpha1
kind: NodeGroup
metadata:
  name: g
  annotations: {rig/initial-size: '1'}
spec:
  maxSize: 5
  hourlyPrice: 0.25
  template:
    status:
      allocatable: {cpu: '4', memory: 16Gi, pods: '110'}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  name: web
  annotations: {rig/place-on: g-0}
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: app
        image: app
        resources:
          requests: {cpu: '3'}
