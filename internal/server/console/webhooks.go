package console

import (
	"context"
	"net/url"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (c *console) showWebhooks(ctx context.Context, v *visit) (*page, error) {
	response, err := c.webhooks.ListWebhooks(ctx, &sluicev1.ListWebhooksRequest{PageSize: pageSize, PageToken: v.form.Get("page")})
	return &page{template: "webhooks", Title: "Webhooks", Section: "/webhooks", Data: response, refresh: refreshList}, err
}

// hostOf is all that is shown of a webhook's URL, because the rest may hold a secret.
func hostOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return parsed.Host
}
