package admin

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/fetch"
	"github.com/chromedp/chromedp"

	"tiercache/internal/testbed"
)

// page is a tab of headless Chromium.
type page struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) page {
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.WSURLReadTimeout(2*testbed.Patience))...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	p := page{t, ctx}
	p.do(chromedp.EmulateViewport(1280, 800))
	return p
}

func (p page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, steps...); err != nil {
		p.t.Fatalf("Chromium: %v", err)
	}
}

func (p page) visit(node *testbed.Node) { p.do(chromedp.Navigate("http://" + node.Admin + "/")) }

func (p page) eval(expression string) string {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	if err != nil {
		p.t.Fatal(err)
	}
	return value
}

func (p page) text(id string) string {
	p.t.Helper()
	return p.eval("document.getElementById('" + id + "').textContent")
}

func (p page) waitText(id, want string) { p.t.Helper(); p.waitTextAmid(id, want, func() {}) }

func (p page) waitTextAmid(id, want string, traffic func()) {
	p.t.Helper()
	var got string
	defer func() {
		if !strings.Contains(got, want) {
			p.t.Logf("#%s has: %s", id, got)
		}
	}()
	testbed.Eventually(p.t, fmt.Sprintf("%q in #%s", want, id), func() bool {
		traffic()
		got = p.text(id)
		return strings.Contains(got, want)
	})
}

// askAbout types a key into the page's form.
func (p page) askAbout(key string) {
	p.t.Helper()
	p.eval("document.forms.question.key.value = ''")
	p.do(chromedp.SendKeys(chromedp.CSS("#question [name=key]"), key+"\r"))
}

// answerPrompts types the next login into each password prompt, and counts them.
func (p page) answerPrompts(logins ...[2]string) (prompts chan struct{}) {
	paused, asked := chromedp.Events(p.ctx, fetch.RequestPaused), chromedp.Events(p.ctx, fetch.AuthRequired)
	prompts = make(chan struct{}, len(logins))
	go func() {
		for event, err := range paused {
			if err != nil { // the tab has closed
				return
			}
			_ = call(p, fetch.ContinueRequest, fetch.ContinueRequestParams{RequestID: event.RequestID}) // the tab may have closed
		}
	}()
	go func() {
		for event, err := range asked {
			if err != nil {
				return
			}
			answer := &fetch.AuthChallengeResponse{Response: fetch.AuthChallengeResponseResponseCancelAuth}
			if n := len(prompts); n < len(logins) {
				prompts <- struct{}{}
				answer = &fetch.AuthChallengeResponse{Response: fetch.AuthChallengeResponseResponseProvideCredentials, Username: logins[n][0], Password: logins[n][1]}
			}
			_ = call(p, fetch.ContinueWithAuth, fetch.ContinueWithAuthParams{RequestID: event.RequestID, AuthChallengeResponse: answer}) // likewise
		}
	}()
	if err := call(p, fetch.Enable, fetch.EnableParams{HandleAuthRequests: new(true)}); err != nil {
		p.t.Fatal(err)
	}
	return prompts
}

func call[P any](p page, command cdp.Command[P, cdp.Empty], params P) error {
	_, err := cdp.Call(p.ctx, chromedp.FromContext(p.ctx).Target, command, params)
	return err
}
