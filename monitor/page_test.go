package monitor

import (
	"flag"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/ndlora/ndl/internal/browser"
	"github.com/ndlora/ndl/internal/guard"
)

var screenshot = flag.String("screenshot", "", "save a picture of the page in this PNG file")

func TestPageInABrowser(t *testing.T) {
	ctx := browser.Open(t)
	var run fakeRun
	run.start(t.TempDir(), 0)
	run.watcher.guard = guard.Guard{Key: "key"}
	server := httptest.NewServer(run.watcher)
	defer server.Close()
	await := func(expression, want string) {
		t.Helper()
		for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(50 * time.Millisecond) {
			got := browser.Evaluate[string](ctx, t, `{
				const all = (selector) => [...document.querySelectorAll(selector)];
				const texts = (selector) => all(selector).map((node) => node.textContent).join("|");
				String(`+expression+`)
			}`)
			if got == want {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("%s is %q, want %q", expression, got, want)
			}
		}
	}

	must(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 900), chromedp.Navigate(strings.Replace(server.URL, "//", "//anybody:key@", 1))))
	await(`document.title`, "0/306 · ndl")
	run.train(120)
	await(`document.title`, "120/306 · ndl")
	await(`all(".chart polyline").map((line) => line.points.length)`, "120,24,120,0,120,0,120,0,120,0,120,0")
	await(`texts("#weights .row")`, "00.500|10.300|20.200")
	await(`texts("#similarity td")`, "|0.10|0.40|0.10||0.90|0.40|0.90|")
	await(`texts("#devices tr:nth-child(2) td:not(:first-child)")`, "GPU 0 · H100|seated|0|01|97%|12.0 / 80.0 GiB|61 °C|512 W")
	await(`texts("h1, #events span")`, markup+"|"+markup)
	await(`all("img").length`, "1")
	await(`performance.getEntriesByType("resource").every((r) => new URL(r.name).host === location.host)`, "true")
	if *screenshot != "" {
		picture, err := chromedp.Run(ctx, chromedp.FullScreenshot(100))
		must(t, err)
		must(t, os.WriteFile(*screenshot, picture, 0o644))
	}

	must(t, chromedp.Do(ctx, chromedp.EmulateViewport(380, 800)))
	await(`document.documentElement.scrollWidth <= 380`, "true")
	server.Close()
	await(`[texts("#state"), all("#lost")[0].hidden, all(".chart").length]`, "no answer,false,6")
}
