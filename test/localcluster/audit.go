package localcluster

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	auditFile  = "audit.log"
	markerPath = "/version"
)

// Request is one entry of the audit log. The cluster's own parts appear only
// where "kwok" deletes a pod that has stopped, and where "kube-controller-manager"
// deletes a pod or updates a PDB's status.
type Request struct {
	User        string
	Verb        string
	Group       string
	Resource    string
	Subresource string
	Namespace   string
	Name        string
	// URI includes the query, with selectors and dryRun.
	URI  string
	Code int
	// Time is when the request arrived. Done is when it was answered or, for a
	// watch, when the answer began.
	Time, Done time.Time
	// Body is the JSON sent to update, patch, evict or delete a pod or a node,
	// or to update a PDB's status.
	Body json.RawMessage

	credential string
}

// IsWrite reports whether the request could have changed an object.
func (r Request) IsWrite() bool {
	isReview := r.Group == "authorization.k8s.io" || r.Group == "authentication.k8s.io"
	return !isReview && slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, r.Verb)
}

// Target returns the resource as RBAC spells it, such as "pods/eviction".
func (r Request) Target() string { return strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/") }

func (r Request) String() string {
	return fmt.Sprintf("%s %s %s %s: %d", r.Time.Format("15:04:05.000"), r.User, r.Verb, r.URI, r.Code)
}

// Requests is a part of the audit log, in order of arrival.
type Requests []Request

// Where keeps the requests that match.
func (rs Requests) Where(match func(Request) bool) Requests {
	var kept Requests
	for _, r := range rs {
		if match(r) {
			kept = append(kept, r)
		}
	}
	return kept
}

// By keeps the requests made with that very credential.
func (rs Requests) By(id Identity) Requests {
	return rs.Where(func(r Request) bool { return r.User == id.User && r.credential == id.credential })
}

// Of keeps the requests of one kind, such as ("create", "pods/eviction").
func (rs Requests) Of(verb, target string) Requests {
	return rs.Where(func(r Request) bool { return r.Verb == verb && r.Target() == target })
}

// Writes keeps the requests that could have changed an object.
func (rs Requests) Writes() Requests { return rs.Where(Request.IsWrite) }

// WithoutConflicts drops the writes that lost to someone else's. A controller may write to a node at any
// moment, so a test that counts a client's guarded writes has to leave these out.
func (rs Requests) WithoutConflicts() Requests {
	return rs.Where(func(r Request) bool { return r.Code != http.StatusConflict })
}

// Since keeps the requests that arrived at or after the given time.
func (rs Requests) Since(t time.Time) Requests {
	return rs.Where(func(r Request) bool { return !r.Time.Before(t) })
}

func (rs Requests) String() string {
	var b strings.Builder
	for _, r := range rs {
		fmt.Fprintln(&b, r)
	}
	return b.String()
}

// Audit returns the requests that have been answered so far.
func (c *Cluster) Audit(ctx context.Context) (Requests, error) {
	// A request is logged just after it is answered. Waiting for the entry of a
	// later one gives the earlier ones time to be written.
	marker := rand.Text()
	if err := c.Client.Discovery().RESTClient().Get().AbsPath(markerPath).Param("marker", marker).Do(ctx).Error(); err != nil {
		return nil, fmt.Errorf("flush the audit log: %w", err)
	}
	var requests Requests
	err := c.await(ctx, "the audit log", func(context.Context) (err error) {
		requests, err = c.audit.readThrough(c.path(auditFile), marker)
		return err
	})
	slices.SortStableFunc(requests, func(a, b Request) int { return a.Time.Compare(b.Time) })
	return requests, err
}

// auditLog parses each line of the file once, however often it is asked.
type auditLog struct {
	mu       sync.Mutex
	offset   int64
	requests Requests
	markers  []string
}

func (l *auditLog) readThrough(path, marker string) (Requests, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if _, err := file.Seek(l.offset, io.SeekStart); err != nil {
		return nil, err
	}
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		l.offset += int64(len(line))
		l.add(line)
	}
	if !slices.Contains(l.markers, marker) {
		return nil, errors.New("the newest request is not logged yet")
	}
	return slices.Clone(l.requests), nil
}

func (l *auditLog) add(line []byte) {
	var e struct {
		Stage, Verb, RequestURI string
		User                    struct {
			Username string
			Extra    map[string][]string
		}
		ObjectRef                                struct{ APIGroup, Resource, Subresource, Namespace, Name string }
		ResponseStatus                           struct{ Code int }
		RequestObject                            json.RawMessage
		RequestReceivedTimestamp, StageTimestamp time.Time
	}
	if json.Unmarshal(line, &e) != nil {
		return // The API server was killed in the middle of a line.
	}
	if marker, ok := strings.CutPrefix(e.RequestURI, markerPath+"?marker="); ok {
		l.markers = append(l.markers, marker)
		return
	}
	if e.Verb == "watch" && e.Stage != "ResponseStarted" {
		return // A watch is logged again when it ends.
	}
	l.requests = append(l.requests, Request{
		User: e.User.Username, credential: strings.Join(e.User.Extra[credentialKey], ""),
		Verb: e.Verb, URI: e.RequestURI, Code: e.ResponseStatus.Code, Body: e.RequestObject,
		Group: e.ObjectRef.APIGroup, Resource: e.ObjectRef.Resource, Subresource: e.ObjectRef.Subresource,
		Namespace: e.ObjectRef.Namespace, Name: e.ObjectRef.Name,
		Time: e.RequestReceivedTimestamp, Done: e.StageTimestamp,
	})
}
