// Command davit-gce is davit with the Compute Engine provider.
package main

import (
	"github.com/davit/davit"
	"github.com/davit/davit/provider/gce"
)

func main() { davit.Main(gce.Provider) }
