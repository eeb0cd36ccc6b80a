package web

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"strings"
)

//go:embed assets
var assets embed.FS

// scripts make one module, in this order.
var scripts = []string{"dom.js", "address.js", "parts.js", "overview.js", "comparison.js", "lists.js", "explanation.js", "status.js", "page.js"}

// document returns the page as one file, and a content security policy that allows nothing else.
func document() (markup []byte, policy string) {
	style, script := asset("page.css"), asset(scripts...)
	return []byte(strings.NewReplacer("/*style*/", style, "/*script*/", script).Replace(asset("page.html"))),
		"default-src 'none'; style-src " + digest(style) + "; script-src " + digest(script) + "; connect-src 'self'; img-src data:; " +
			"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
}

func asset(names ...string) string {
	var all []byte
	for _, name := range names {
		text, err := assets.ReadFile("assets/" + name)
		if err != nil {
			panic(err)
		}
		all = append(all, text...)
	}
	// Browsers hash the text after they have normalised its line ends.
	return strings.ReplaceAll(string(all), "\r", "")
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
