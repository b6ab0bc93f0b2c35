package server

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/server/queue"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	checkBytes      = 8
	numberBytes     = 8
	maxCursorText   = 64
)

// cursor is the place of a page's last item.
type cursor struct {
	number int64
	text   string
}

// pager makes and reads the page tokens of one query. A token grants nothing and hides
// nothing: it is a place in a list that the caller may read anyway. Its checksum only
// catches a token that was damaged, or is used with other filters.
type pager string

func newPager(query ...any) pager { return pager(fmt.Sprintf("%#v", query)) }

// narrowed adds filters that earlier releases lack. If none is set the pager stays the same, so that old
// and new replicas accept each other's tokens.
func (p pager) narrowed(filters ...string) pager {
	if strings.Join(filters, "") == "" {
		return p
	}
	return newPager(p, filters)
}

func (p pager) token(c cursor) string {
	body := append(binary.BigEndian.AppendUint64(nil, uint64(c.number)), c.text...)
	check := sha256.Sum256(append([]byte(p), body...))
	return base64.RawURLEncoding.EncodeToString(append(check[:checkBytes], body...))
}

// fitPage returns as many items as the limit and a response's size allow, but at least one.
func fitPage[T proto.Message](items []T, limit int) (page []T, more bool) {
	bytes := 0
	for i, item := range items {
		bytes += proto.Size(item)
		if i == limit || i > 0 && bytes > queue.MaxPageBytes {
			return items[:i], true
		}
	}
	return items, false
}

type pageRequest interface {
	GetPageSize() int32
	GetPageToken() string
}

// open returns where the requested page starts, and its size.
func (p pager) open(request pageRequest) (from cursor, limit int, err error) {
	if request.GetPageSize() < 0 {
		return cursor{}, 0, queue.Refuse(queue.Invalid, "page_size: must not be negative")
	}
	limit = min(cmp.Or(int(request.GetPageSize()), defaultPageSize), maxPageSize)
	token := strings.TrimSpace(request.GetPageToken())
	if token == "" {
		return cursor{}, limit, nil
	}
	if from, ok := p.read(token); ok {
		return from, limit, nil
	}
	return cursor{}, 0, queue.Refuse(queue.Invalid, "page_token: is not from a list with these filters")
}

func (p pager) read(token string) (_ cursor, ok bool) {
	raw, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || len(raw) < checkBytes+numberBytes {
		return cursor{}, false
	}
	body := raw[checkBytes:]
	c := cursor{number: int64(binary.BigEndian.Uint64(body)), text: string(body[numberBytes:])}
	return c, p.token(c) == token && c.number >= 0 && queue.CheckText("", c.text, maxCursorText) == nil
}
