// Package e2e tests the built davit from outside: on a real control plane, under Cluster
// Autoscaler's role, against a cloud that is served over gRPC and made to fail.
//
// Every test ends with the same checks: nothing was bought twice, no machine went under a pod, no
// taint, cordon or hold is left, and the cluster got there with no help.
package e2e
