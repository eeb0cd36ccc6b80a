package cloud

import (
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/davit/davit/provider/aws/internal/account"
)

// The cloud controller manager serves this registry.
func init() {
	legacyregistry.Registerer().MustRegister(account.CloudControllerMetrics...)
}
