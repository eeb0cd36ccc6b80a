package kit

import (
	"fmt"
	"log/slog"
	"sync"
)

// Notices logs each distinct warning once, for conditions that every refresh meets again.
type Notices struct {
	Log  *slog.Logger
	said sync.Map
}

// Warn logs unless it has already logged the message with the same attributes. Attributes that
// are errors do not count, as clouds put a request id in each: pass an error's text to make it count.
func (n *Notices) Warn(message string, attributes ...any) {
	key := message
	for _, a := range attributes {
		if _, isError := a.(error); !isError {
			key += fmt.Sprint("\x00", a)
		}
	}
	if _, said := n.said.LoadOrStore(key, true); !said {
		n.Log.Warn(message, attributes...)
	}
}
