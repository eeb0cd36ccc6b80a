// Package oracle holds internal/fit to the real scheduler. Its tests put seeded random clusters
// through fit and through kube-scheduler's filter plugins and the DaemonSet controller, and allow
// no disagreement.
package oracle
