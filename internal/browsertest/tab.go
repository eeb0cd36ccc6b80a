package browsertest

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/davit/davit/internal/kubetest"
)

var screenshots = flag.String("screenshots", "", "a folder to save pictures of pages in")

// Tab is a page in a window of its own. Its methods fail the test if they cannot do as they say.
type Tab struct {
	t       *testing.T
	browser *Browser
	session string
}

// helpers are for the expressions of tests. inSight finds text that a reader can see: within the
// window, and with nothing over it.
const helpers = `
window.$ = (selector) => document.querySelector(selector);
window.$$ = (selector) => [...document.querySelectorAll(selector)];
window.inSight = (text) => {
  for (const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT); walker.nextNode(); ) {
    const node = walker.currentNode, at = node.data.indexOf(text), range = new Range();
    if (at < 0) continue;
    range.setStart(node, at);
    range.setEnd(node, at + text.length);
    const boxes = [...range.getClientRects()];
    if (boxes.length && boxes.every((b) => document.elementFromPoint(b.x + b.width / 2, b.y + b.height / 2) === node.parentElement)) return true;
  }
  return false;
};
`

// Open loads an address in a desktop's window. The scripts run before the page's own.
func (b *Browser) Open(t *testing.T, url string, scripts ...string) *Tab {
	t.Helper()
	tab := &Tab{t: t, browser: b}
	var opened struct{ TargetID, SessionID string }
	tab.call("Target.createTarget", fields{"url": "about:blank", "newWindow": true}, &opened)
	t.Cleanup(func() { _ = b.call("", "Target.closeTarget", fields{"targetId": opened.TargetID}, nil) })
	tab.call("Target.attachToTarget", fields{"targetId": opened.TargetID, "flatten": true}, &opened)
	tab.session = opened.SessionID
	tab.call("Page.enable", nil, nil)
	tab.call("Emulation.setFocusEmulationEnabled", fields{"enabled": true}, nil)
	tab.call("Page.addScriptToEvaluateOnNewDocument", fields{"source": helpers + strings.Join(scripts, ";\n")}, nil)
	tab.Resize(1280, 800)
	tab.Go(url)
	return tab
}

func (tab *Tab) call(method string, params fields, result any) {
	tab.t.Helper()
	if err := tab.browser.call(tab.session, method, params, result); err != nil {
		tab.t.Fatal(err)
	}
}

// Go enters an address.
func (tab *Tab) Go(url string) {
	tab.t.Helper()
	tab.call("Page.navigate", fields{"url": url}, nil)
	tab.Await(`location.protocol !== "about:" && document.readyState === "complete"`)
}

// Resize sets the size of the window's contents.
func (tab *Tab) Resize(width, height int) {
	tab.t.Helper()
	tab.call("Emulation.setDeviceMetricsOverride", fields{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
	tab.Await(fmt.Sprintf("innerWidth === %d && innerHeight === %d", width, height))
}

func (tab *Tab) evaluate(expression string, result any) error {
	var answer struct {
		Result struct {
			Value       json.RawMessage
			Description string
		}
		ExceptionDetails *struct{}
	}
	err := tab.browser.call(tab.session, "Runtime.evaluate", fields{"expression": expression, "returnByValue": true, "awaitPromise": true}, &answer)
	switch {
	case err != nil:
		return err
	case answer.ExceptionDetails != nil:
		return errors.New(answer.Result.Description)
	case result == nil:
		return nil
	}
	return json.Unmarshal(answer.Result.Value, result)
}

// Eval runs JavaScript, which may use $, $$ and inSight. The result may be nil.
func (tab *Tab) Eval(expression string, result any) {
	tab.t.Helper()
	if err := tab.evaluate(expression, result); err != nil {
		tab.t.Fatalf("%s: %v", expression, err)
	}
}

func (tab *Tab) holds(condition string) error {
	var holds bool
	if err := tab.evaluate("Boolean("+condition+")", &holds); err != nil || holds {
		return err
	}
	var text string
	_ = tab.evaluate("`${location.hash} at ${scrollY}, on ${document.activeElement.cloneNode().outerHTML}\n${document.body.innerText.slice(0, 1500)}`", &text)
	return errors.New("it is false of " + text)
}

// Await waits until a condition in JavaScript holds.
func (tab *Tab) Await(condition string) {
	tab.t.Helper()
	kubetest.Retry(tab.t, condition, func() error { return tab.holds(condition) })
}

// Expect wants a condition in JavaScript to hold now.
func (tab *Tab) Expect(condition string) {
	tab.t.Helper()
	if err := tab.holds(condition); err != nil {
		tab.t.Errorf("%s: %v", condition, err)
	}
}

// AwaitText waits until the page has each text, if only further down.
func (tab *Tab) AwaitText(texts ...string) {
	tab.t.Helper()
	for _, text := range texts {
		tab.Await(fmt.Sprintf("document.body.innerText.includes(%q)", text))
	}
}

// AwaitSight waits until the reader can see each text without scrolling.
func (tab *Tab) AwaitSight(texts ...string) {
	tab.t.Helper()
	for _, text := range texts {
		tab.Await(fmt.Sprintf("inSight(%q)", text))
	}
}

var keyCodes = map[string]int{"Tab": 9, "Enter": 13, "Escape": 27}

// Press presses keys, such as "Enter" or "a", one after another.
func (tab *Tab) Press(keys ...string) {
	tab.t.Helper()
	for _, key := range keys {
		event := fields{"type": "keyDown", "key": key, "windowsVirtualKeyCode": keyCodes[key]}
		if key == "Enter" {
			event["text"] = "\r"
		} else if keyCodes[key] == 0 {
			event["text"] = key
		}
		tab.call("Input.dispatchKeyEvent", event, nil)
		event["type"] = "keyUp"
		tab.call("Input.dispatchKeyEvent", event, nil)
	}
}

// Type presses the key of each letter.
func (tab *Tab) Type(text string) {
	tab.t.Helper()
	tab.Press(strings.Split(text, "")...)
}

// Click clicks on an element, after scrolling to it if it is out of sight.
func (tab *Tab) Click(selector string) { tab.t.Helper(); tab.click(selector, 1) }

// Select selects the first line of an element, with a triple click.
func (tab *Tab) Select(selector string) { tab.t.Helper(); tab.click(selector, 3) }

func (tab *Tab) click(selector string, times int) {
	tab.t.Helper()
	var at struct{ X, Y float64 }
	tab.Await(fmt.Sprintf("$(%q)?.checkVisibility()", selector))
	tab.Eval(fmt.Sprintf(`{
  const e = $(%q), point = () => { const b = e.getClientRects()[0]; return { x: b.x + Math.min(14, b.width / 2), y: b.y + Math.min(14, b.height / 2) }; };
  if (!e.contains(document.elementFromPoint(point().x, point().y))) e.scrollIntoView({ block: "center" });
  new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn))).then(point);
}`, selector), &at)
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		tab.call("Input.dispatchMouseEvent", fields{"type": kind, "x": at.X, "y": at.Y, "button": "left", "clickCount": times}, nil)
	}
}

// Scroll moves an open dialog, or else the page. It uses no wheel, whose turn is lost if the last frame is late.
func (tab *Tab) Scroll(pixels int) {
	tab.t.Helper()
	tab.Expect(fmt.Sprintf(`((e) => e.scrollTop !== (e.scrollBy(0, %d), e.scrollTop))($("dialog[open]") ?? document.scrollingElement)`, pixels))
}

// Screenshot saves what is in the window, if the tests were given -screenshots.
func (tab *Tab) Screenshot(name string) {
	tab.t.Helper()
	if *screenshots == "" {
		return
	}
	var picture struct{ Data []byte }
	tab.call("Page.captureScreenshot", nil, &picture)
	if err := os.WriteFile(filepath.Join(*screenshots, name+".png"), picture.Data, 0o644); err != nil {
		tab.t.Fatal(err)
	}
}

// ExpectReadable wants nothing to reach past the window's side or its own box, no text under 11 px, and
// no prose in a column of a few words.
func (tab *Tab) ExpectReadable() {
	tab.t.Helper()
	var faults []string
	tab.Eval(`{
  const faults = [];
  for (const e of $$("html, body *").filter((e) => e.checkVisibility())) {
    const style = getComputedStyle(e), own = [...e.childNodes].filter((n) => n instanceof Text).map((n) => n.data).join("").trim();
    const fault = (what) => faults.push(what + ": " + e.cloneNode().outerHTML + own);
    if (e.getBoundingClientRect().right > innerWidth + 1) fault("past the side");
    if (e instanceof HTMLElement && e.clientWidth && e.scrollWidth > e.clientWidth + 1 && style.textOverflow !== "ellipsis") fault("overflows");
    if (own && parseFloat(style.fontSize) * (e.getScreenCTM?.().d ?? 1) < 11) fault("too small");
    if (own.length > 45 && style.display !== "inline" && e.clientWidth < 200) fault("too narrow");
  }
  faults.slice(0, 5);
}`, &faults)
	for _, fault := range faults {
		tab.t.Error(fault)
	}
}
