package account

import "github.com/davit/davit/provider/internal/kit"

// Notices logs each distinct warning once.
type Notices = kit.Notices
