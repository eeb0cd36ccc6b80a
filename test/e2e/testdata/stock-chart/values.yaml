cloudProvider: aws
image: {repository: registry.k8s.io/autoscaling/cluster-autoscaler, tag: v1.35.0}
extraArgs: {logtostderr: true, stderrthreshold: info, v: 4}
