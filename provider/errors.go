package provider

import "errors"

// These errors say what the caller does next. Each promises that nothing was written; wrap them
// with the cause. Any other error leaves the outcome of a write unknown.
var (
	// ErrConflict means that the group changed since it was read: read it and plan again.
	ErrConflict = errors.New("the group changed since it was read")
	// ErrThrottled means that the cloud asked for a pause: try the same again later.
	ErrThrottled = errors.New("throttled")
	// ErrOutOfCapacity means a stock-out or an exhausted quota: try another group at once.
	ErrOutOfCapacity = errors.New("out of capacity")
	// ErrRefused means that the request is wrong or unsafe, such as an unknown group, a size
	// beyond the limits or another group's machine: sending it again will not help.
	ErrRefused = errors.New("refused")
)

// ErrNoAnswer means that the cloud was not reached, or did not answer in time. It promises nothing:
// a write may yet land, so davit watches the group for 15 s before it tries again, and holds the
// failure against neither the group nor the node. davit reads a [net.Error], an ended context, and
// gRPC's Unavailable, DeadlineExceeded and Canceled in the same way.
var ErrNoAnswer = errors.New("no answer")
