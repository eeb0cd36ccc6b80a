// Package interrupt lets a caller stop waiting for work that heeds no context.
package interrupt

import "context"

// Run returns what the work returns, or why ctx ended if that comes first. The work is then left to
// finish on its own, so it must have nothing to undo: a computation, or a read.
func Run[T any](ctx context.Context, work func() (T, error)) (none T, _ error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}
