package server

import (
	"context"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

type fleetService struct {
	sluicev1.UnimplementedFleetServiceServer
	*Server
}

func (s fleetService) GetCaller(ctx context.Context, _ *sluicev1.GetCallerRequest) (*sluicev1.GetCallerResponse, error) {
	return &sluicev1.GetCallerResponse{Token: callerOf(ctx).token}, nil
}
