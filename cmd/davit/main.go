// Command davit is the node autoscaler, with the providers that need no cloud SDK.
package main

import "github.com/davit/davit"

func main() { davit.Main() }
