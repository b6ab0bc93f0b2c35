package server

import sluicev1 "github.com/sluice/sluice/proto/sluice/v1"

type webhookService struct {
	sluicev1.UnimplementedWebhookServiceServer
	*Server
}
