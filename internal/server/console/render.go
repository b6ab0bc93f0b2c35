package console

import (
	"bytes"
	"cmp"
	"html/template"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// templates has one set for each page, by its file's name. Each defines "content", and has the layout and the parts.
type templates map[string]*template.Template

func parseTemplates() templates {
	shared := template.Must(template.New("").Funcs(templateFuncs()).ParseFS(files, "templates/shared/*.html"))
	names, _ := fs.Glob(files, "templates/*.html") // The pattern is valid.
	all := templates{}
	for _, name := range names {
		all[strings.TrimSuffix(path.Base(name), ".html")] = template.Must(template.Must(shared.Clone()).ParseFS(files, name))
	}
	return all
}

// view is what a template is given.
type view struct {
	*page
	// Caller is nil until the visitor has signed in.
	Caller *sluicev1.Token
	Form   url.Values
	Dev    bool
	Notice string
	// Path is the page's own, also in its stream.
	Path string
}

func (v view) CanWrite() bool { return v.Caller.GetRole() >= write }

func (v view) IsAdmin() bool { return v.Caller.GetRole() >= admin }

// Fleet names all that the token covers.
func (v view) Fleet() string {
	if len(v.Caller.GetClusters()) > 0 {
		return "your clusters"
	}
	return "the fleet"
}

// Live is the address of the page's stream, if it has one.
func (v view) Live() string {
	if v.refresh == 0 || v.Problem != nil {
		return ""
	}
	return livePrefix + v.With()
}

// Now lets console.js work out ages on the server's clock.
func (view) Now() int64 { return time.Now().UnixMilli() }

// With returns the page's address with some parameters changed. It takes names and values in turn.
func (v view) With(changes ...string) string {
	query := url.Values{}
	maps.Copy(query, v.Form)
	for i := 0; i+1 < len(changes); i += 2 {
		query.Set(changes[i], changes[i+1])
	}
	maps.DeleteFunc(query, func(name string, _ []string) bool { return query.Get(name) == "" })
	return (&url.URL{Path: v.Path, RawQuery: query.Encode()}).String()
}

// Filtered reports whether the visitor has narrowed the page down.
func (v view) Filtered() bool {
	return v.With("page", "", "wait", "") != (&url.URL{Path: v.Path}).String()
}

// A pager has the links to the first and the next page. Each is empty if it leads nowhere.
type pager struct{ First, Next string }

func (v view) Pager(nextToken string) (p pager) {
	if v.Form.Get("page") != "" {
		p.First = v.With("page", "")
	}
	if nextToken != "" {
		p.Next = v.With("page", nextToken)
	}
	return p
}

type tab struct {
	Name, Link string
	Current    bool
}

// Tabs returns links that set the parameter "state", and keep the other filters.
func (v view) Tabs(states ...string) []tab {
	var tabs []tab
	for _, state := range append([]string{""}, states...) {
		tabs = append(tabs, tab{sentence(cmp.Or(state, "all")), v.With("state", state, "page", ""), v.Form.Get("state") == state})
	}
	return tabs
}

// render fills a buffer, so that a fault in a template cannot leave half a page with the status 200.
func (c *console) render(v *visit, p *page, name, notice string) ([]byte, error) {
	var out bytes.Buffer
	err := c.templates[p.template].ExecuteTemplate(&out, name, view{
		page: p, Caller: v.caller, Form: v.form, Dev: c.Dev, Notice: notice, Path: strings.TrimPrefix(v.URL.Path, livePrefix),
	})
	if err != nil {
		c.Log.WithError(err).WithField("page", p.template).Error("Cannot render a page of the console")
	}
	return out.Bytes(), err
}

func (c *console) send(w http.ResponseWriter, v *visit, p *page) {
	body, err := c.render(v, p, "layout", takeNotice(w, v.Request))
	if err != nil {
		http.Error(w, "internal error; the server's log has more", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(failureOf(p.Problem).status)
	_, _ = w.Write(body) // The visitor has gone.
}
