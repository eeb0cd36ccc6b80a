// Package davit is the entry point of the davit node autoscaler. A program that adds a cloud is a
// few lines:
//
//	func main() { davit.Main(mycloud.Provider) }
//
// Package provider describes what a cloud implements.
package davit

import (
	"github.com/davit/davit/internal/cli"
	"github.com/davit/davit/provider"
)

// Main runs the command line and exits. The externalgrpc, simulated and clusterapi providers are
// always there, beside those given.
func Main(definitions ...provider.Definition) { cli.Main(definitions...) }
