package kubeclient

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// ErrNotLeading is a write that was not sent, as another replica may hold the lease.
var ErrNotLeading = errors.New("not sent without the lease")

// Lease knows when this process last renewed its lease. An elector alone is not enough: after a
// pause of the whole process, it takes a renew deadline to find that another has taken over.
//
// A nil Lease is that of a process that needs none.
type Lease struct {
	// collection is the path of the leases of its namespace.
	collection, name string
	renewDeadline    time.Duration
	renewed          atomic.Pointer[time.Time]
}

// NewLease returns one that is not held. The elector's client must be among those that it wraps.
func NewLease(namespace, name string, renewDeadline time.Duration) *Lease {
	return &Lease{collection: "/apis/coordination.k8s.io/v1/namespaces/" + namespace + "/leases", name: name, renewDeadline: renewDeadline}
}

// Check says why nothing may be written now. The renew deadline is shorter than the lease, which
// leaves a write the difference to arrive in.
func (l *Lease) Check() error {
	if l == nil {
		return nil
	}
	renewed := l.renewed.Load()
	if renewed == nil {
		return ErrNotLeading
	}
	// The monotonic clock stands still while the machine is suspended, and the other can be set back.
	if age := max(time.Since(*renewed), time.Since(renewed.Round(0))); age > l.renewDeadline {
		return fmt.Errorf("%w, which was last renewed %v ago", ErrNotLeading, age.Round(time.Second))
	}
	return nil
}

// Wrap is for a client configuration's method of that name. It notes the renewals that pass
// through it, and checks before any other write.
func (l *Lease) Wrap(next http.RoundTripper) http.RoundTripper {
	if l == nil {
		return next
	}
	return wrapper{next, func(r *http.Request) (*http.Response, error) {
		if l.renews(r) {
			sent := time.Now() // a standby counts from no earlier than this
			response, err := next.RoundTrip(r)
			if err == nil && (response.StatusCode == http.StatusOK || response.StatusCode == http.StatusCreated) {
				l.renewed.Store(&sent)
			}
			return response, err
		}
		if err := l.Check(); err != nil && writes(r) {
			if r.Body != nil {
				_ = r.Body.Close()
			}
			return nil, err
		}
		return next.RoundTrip(r)
	}}
}

func (l *Lease) renews(r *http.Request) bool {
	return r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, l.collection+"/"+l.name) ||
		r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, l.collection)
}
