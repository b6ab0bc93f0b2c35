//go:build browser

package browser

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/sluice/sluice/test/harness"
)

// Tab is a window with cookies of its own. Its methods take CSS selectors, and fail the test on any error.
type Tab struct {
	t    harness.TB
	ctx  context.Context //nolint:containedctx // It is chromedp's handle.
	base string
}

// NewTab opens a window for the console at base. A script error, or a violation of the content security policy, fails the test.
func (b *Browser) NewTab(t harness.TB, base string) *Tab {
	t.Helper()
	ctx, closeTab := chromedp.NewContext(b.ctx, chromedp.WithNewBrowserContext())
	harness.Check(t, chromedp.Do(ctx))
	messages := chromedp.Console(ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		for message, err := range messages {
			// The browser also logs each 401 and each broken stream, which tests cause on purpose.
			if err == nil && message.Source != "network" && (message.IsException() || message.Type == "error") {
				t.Errorf("the browser reports: %s", message)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		reading.Wait()
	})
	tab := &Tab{t, ctx, base}
	// Windows would otherwise take the focus from each other.
	_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	harness.Check(t, err)
	tab.Resize(1280, 800)
	return tab
}

func run[T any](tab *Tab, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(tab.ctx, harness.Patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func must[T any](tab *Tab, what string, action chromedp.Action[T]) T {
	tab.t.Helper()
	value, err := run(tab, action)
	if err != nil {
		tab.t.Fatalf("%s: %v", what, err)
	}
	return value
}

// load returns the HTTP status of the page that an action leads to.
func (tab *Tab) load(what string, action chromedp.Action[chromedp.Void]) int {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.ctx, harness.Patience)
	defer cancel()
	response, err := chromedp.RunResponse(ctx, action)
	if err != nil {
		tab.t.Fatalf("%s: %v", what, err)
	}
	return int(response.Status)
}

// Open goes to a path, and returns the HTTP status.
func (tab *Tab) Open(path string) int {
	tab.t.Helper()
	return tab.load("open "+path, chromedp.Navigate(tab.base+path))
}

// Follow clicks a link or a button that loads a page, and returns the HTTP status. It finds and clicks the element in
// one script, because a live update could move it between finding it and a click of the mouse.
func (tab *Tab) Follow(selector string) int {
	tab.t.Helper()
	tab.awaitClickable(selector)
	return tab.load("follow "+selector, chromedp.Evaluate[chromedp.Void](fmt.Sprintf(`(%s)(%q).element.click()`, findClickable, selector)))
}

// Click uses the mouse on something that stays on the page, and that live updates do not move.
func (tab *Tab) Click(selector string) {
	tab.t.Helper()
	at := tab.awaitClickable(selector)
	must(tab, "click "+selector, chromedp.MouseClickXY(at[0], at[1]))
}

// findClickable finds only what a person could click: something that is shown, and that nothing covers.
// Until the page has loaded, its style sheet may still move everything.
const findClickable = `selector => {
	const element = document.readyState === "complete" ? document.querySelector(selector) : null;
	element?.scrollIntoView({block: "center"});
	const box = element?.getClientRects()[0], at = box && [box.x + box.width / 2, box.y + box.height / 2];
	if (!at || !element.contains(document.elementFromPoint(...at))) throw Error(selector + " cannot be clicked in:\n" + document.body?.innerText);
	return {element, at};
}`

func (tab *Tab) awaitClickable(selector string) (at [2]float64) {
	tab.t.Helper()
	harness.Await(tab.t, func() (err error) {
		at, err = run(tab, chromedp.Evaluate[[2]float64](fmt.Sprintf(`(%s)(%q).at`, findClickable, selector)))
		return err
	})
	return at
}

// Type clicks a field, and types into it.
func (tab *Tab) Type(selector, text string) {
	tab.t.Helper()
	tab.Click(selector)
	tab.Press(text)
}

// Press sends keys to whatever has the focus.
func (tab *Tab) Press(keys string) {
	tab.t.Helper()
	must(tab, "press keys", chromedp.KeyEvent(keys))
}

// Submit presses Enter, and returns the HTTP status of the page that this loads.
func (tab *Tab) Submit() int {
	tab.t.Helper()
	return tab.load("press Enter", chromedp.KeyEvent("\r"))
}

// Eval returns the value of a JavaScript expression, or of its promise, as a string.
func (tab *Tab) Eval(expression string) string {
	tab.t.Helper()
	return must(tab, expression, chromedp.Evaluate[string]("Promise.resolve("+expression+").then(String)", chromedp.EvalAwaitPromise))
}

// Await waits until the first element that matches shows all of these texts. It follows the tab from page to page.
func (tab *Tab) Await(selector string, texts ...string) {
	tab.t.Helper()
	harness.Await(tab.t, func() error {
		shown, err := run(tab, chromedp.Evaluate[string](fmt.Sprintf(`(selector => {
			const element = document.querySelector(selector);
			if (!element?.checkVisibility()) throw Error(selector + " is not shown in:\n" + document.body?.innerText);
			return element.innerText;
		})(%q)`, selector)))
		for _, text := range texts {
			if err == nil && !strings.Contains(shown, text) {
				return fmt.Errorf("%s lacks %q in:\n%s", selector, text, shown)
			}
		}
		return err
	})
}

// Count returns how many elements match now.
func (tab *Tab) Count(selector string) int {
	tab.t.Helper()
	return must(tab, "count "+selector, chromedp.Evaluate[int](fmt.Sprintf("document.querySelectorAll(%q).length", selector)))
}

// Resize sets the size of the window.
func (tab *Tab) Resize(width, height int64) {
	tab.t.Helper()
	must(tab, "resize", chromedp.EmulateViewport(width, height))
}

// Prefer sets the color scheme: "light" or "dark".
func (tab *Tab) Prefer(scheme string) {
	tab.t.Helper()
	_, err := chromedp.Call(tab.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	harness.Check(tab.t, err)
}

// DisableScript keeps pages from running theirs.
func (tab *Tab) DisableScript() {
	tab.t.Helper()
	_, err := chromedp.Call(tab.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	harness.Check(tab.t, err)
}

// Screenshot returns the whole page as a PNG.
func (tab *Tab) Screenshot() []byte {
	tab.t.Helper()
	const lossless = 100
	return must(tab, "take a screenshot", chromedp.FullScreenshot(lossless))
}
