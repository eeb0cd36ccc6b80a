// Command kubectl-davit is davit as a kubectl plugin: "kubectl davit explain pod/web-1".
package main

import "github.com/davit/davit"

func main() { davit.Main() }
