// Command davit-rack is davit with one more provider, which powers bare-metal hosts on and off.
// It is the worked example of docs/providers/writing.md.
package main

import "github.com/davit/davit"

func main() { davit.Main(definition) }
