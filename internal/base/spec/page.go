package spec

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// PageToken returns the token for the nodes whose names come after this one. It holds no state of an agent's,
// so the next page can come from another.
func PageToken(q *sluicev1.InspectNodes, after string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %t %q", q.GetNodeSelector(), q.GetRemovable(), after))
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%s %x", after, sum[:8]))
}

// PageStart returns the name after which the query's page starts, which is "" for the first page.
func PageStart(q *sluicev1.InspectNodes) (after string, err error) {
	if q.GetPageToken() == "" {
		return "", nil
	}
	text, _ := base64.RawURLEncoding.DecodeString(q.GetPageToken()) // The comparison below catches this too.
	after, _, _ = strings.Cut(string(text), " ")
	if PageToken(q, after) != q.GetPageToken() {
		return "", invalid("inspect_nodes.page_token", "is not the next_page_token of a query with the same node_selector and removable")
	}
	return after, nil
}

// AllPages asks for each page of a query in turn, and returns them as one. The total, the allowance and
// the set that can go together are the first page's.
func AllPages(q *sluicev1.InspectNodes, ask func(*sluicev1.InspectNodes) (*sluicev1.NodePage, error)) (*sluicev1.NodePage, error) {
	q = proto.CloneOf(cmp.Or(q, &sluicev1.InspectNodes{}))
	all, err := ask(q)
	for err == nil && all.GetNextPageToken() != "" {
		var page *sluicev1.NodePage
		q.PageToken = all.GetNextPageToken()
		page, err = ask(q)
		all.Nodes, all.NextPageToken = append(all.Nodes, page.GetNodes()...), page.GetNextPageToken()
		for _, gap := range page.GetNotModeled() {
			if !slices.Contains(all.GetNotModeled(), gap) {
				all.NotModeled = append(all.NotModeled, gap)
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return all, nil
}
