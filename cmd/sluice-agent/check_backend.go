package main

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/transport"
	"github.com/sluice/sluice/internal/base/version"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// The layers between the agent and its work. Each needs the one before.
const (
	layerLink  = "link"
	layerTLS   = "tls"
	layerToken = "token"
)

func checkBackend(ctx context.Context, o *options, clusterUID string) []finding {
	conn, err := transport.Dial(o.link)
	if err != nil {
		return append(eachFailed("flags", err, "Fix the flag, or the file that it names."), skipped(layerLink, "needs sound flags"))
	}
	defer func() { _ = conn.Close() }()
	client := sluicev1.NewActionServiceClient(conn)

	layers := []finding{
		passed(layerLink, o.link.Server+" answers"),
		passed(layerTLS, "the server's certificate is trusted"),
		passed(layerToken, "the backend accepts this agent for this cluster"),
	}
	if o.link.Plaintext {
		layers[1] = noted(layerTLS, "off, by --plaintext: anyone on the path can read the token and send actions", "")
	}

	// An ack for a lease that does not exist tries the stream and the token, and changes nothing.
	err = sendAck(ctx, client, &sluicev1.Lease{Token: "check-" + rand.Text(), ActionId: "check"}, sluicev1.State_STATE_RUNNING)
	switch {
	case err != nil:
	case clusterUID == "":
		layers[2] = noted(layerToken, "accepted, but without Kubernetes it is not known to be this cluster's", "")
	default:
		err = pollAndHandBack(ctx, client, o.cluster, clusterUID)
	}
	if err == nil {
		return layers
	}
	fault, reached := diagnose(err), false
	for i, layer := range layers {
		if layer.subject == fault.subject {
			layers[i], reached = fault, true
		} else if reached {
			layers[i] = skipped(layer.subject, "needs "+fault.subject)
		}
	}
	return layers
}

// pollAndHandBack polls, because only a poll names the cluster. An action that
// comes of it goes straight back, unstarted, for the real agent.
func pollAndHandBack(ctx context.Context, client sluicev1.ActionServiceClient, cluster, clusterUID string) error {
	polling, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := client.PollActions(polling, &sluicev1.PollActionsRequest{
		Cluster:      cluster,
		ClusterUid:   clusterUID,
		AgentId:      identity("check"),
		AgentVersion: version.String(),
		MaxActions:   1,
		Wait:         durationpb.New(time.Millisecond),
	})
	for _, lease := range response.GetLeases() {
		err = errors.Join(err, sendAck(ctx, client, lease, sluicev1.State_STATE_PENDING))
	}
	return err
}

// sendAck leaves the stream open until it is answered, as the agent does, so that
// a proxy which buffers requests shows up.
func sendAck(ctx context.Context, client sluicev1.ActionServiceClient, lease *sluicev1.Lease, state sluicev1.State) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := client.AckActions(ctx)
	if err != nil {
		return err
	}
	report := &sluicev1.Status{}
	proto.Merge(report, lease.GetLastStatus())
	report.State = state
	err = stream.Send(&sluicev1.AckActionsRequest{LeaseToken: lease.GetToken(), ActionId: lease.GetActionId(), Sequence: 1, Status: report})
	if err == nil || errors.Is(err, io.EOF) {
		_, err = stream.Recv()
	}
	return err
}

// diagnose finds the layer at fault. gRPC reports everything below itself as
// UNAVAILABLE and keeps only the text of the cause, so the text has to do.
func diagnose(err error) finding {
	code, text := status.Code(err), status.Convert(err).Message()
	says := func(phrase string) bool { return code == codes.Unavailable && strings.Contains(text, phrase) }
	switch {
	case code == codes.Unauthenticated:
		return failed(layerToken, text, "Pass a current agent token as --token-file; `sluice token` makes one on the bundled server.")
	case code == codes.PermissionDenied, code == codes.FailedPrecondition, code == codes.InvalidArgument, code == codes.NotFound:
		return failed(layerToken, text, "Use an agent token made for this cluster and used in no other, and check --cluster.")
	case code == codes.Unimplemented:
		return failed(layerLink, text, "Point --server at the gRPC port of a backend that serves sluice.v1.ActionService.")
	case says("unknown authority"):
		return failed(layerTLS, text, "Pass the CA that signed the server's certificate as --ca-file.")
	case says("certificate is valid for"), says("is not valid for any names"), says("IP SANs"):
		return failed(layerTLS, text, "Use a name from the server's certificate in --server, or pass it as --server-name.")
	case says("expired or is not yet valid"):
		return failed(layerTLS, text, "Renew the server's certificate, or correct this machine's clock.")
	case says("remote error: tls") && !says("no application protocol"):
		return failed(layerTLS, text, "The server wants a client certificate that it trusts: pass --cert-file and --key-file.")
	case says("does not look like a TLS handshake"):
		return failed(layerTLS, text, "The server speaks no TLS: give it a certificate or, on a trusted network, pass --plaintext.")
	case says("handshake failed"):
		return failed(layerTLS, text, "Check that whatever ends TLS on the way offers HTTP/2 (ALPN h2).")
	case says("server preface"), says("connection reset"), says("broken pipe"):
		return failed(layerTLS, text, "The server hung up: drop --plaintext if it expects TLS, or pass --cert-file if it expects a certificate.")
	case code == codes.DeadlineExceeded:
		return failed(layerLink, "no answer: "+text, "Check egress rules and HTTPS_PROXY; every proxy on the way must pass gRPC streams unbuffered.")
	default:
		return failed(layerLink, text, "Check --server, DNS, egress rules and HTTPS_PROXY, and that the backend is up.")
	}
}
