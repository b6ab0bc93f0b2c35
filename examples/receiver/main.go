// Command receiver takes a Sluice server's webhook events, verifies their signatures, and prints a line for each.
//
//	sluice webhook add http://127.0.0.1:8080/ > webhook-secret
//	WEBHOOK_SECRET=$(cat webhook-secret) go run ./examples/receiver
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"google.golang.org/protobuf/encoding/protojson"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "`address` to serve on")
	flag.Parse()
	verifier, err := standardwebhooks.NewWebhook(os.Getenv("WEBHOOK_SECRET"))
	if err != nil {
		log.Fatalf("WEBHOOK_SECRET: %v", err)
	}
	server := &http.Server{Addr: *listen, Handler: receive(verifier), ReadTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}

func receive(verifier *standardwebhooks.Webhook) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 32<<20))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		event := &sluicev1.WebhookEvent{}
		if err = verifier.Verify(body, r.Header); err == nil {
			// A later server may send more fields.
			err = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(body, event)
		}
		if err != nil {
			log.Printf("refused: %v", err)
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		// Do the work, or store the event, before answering. The same id may come again.
		id := r.Header.Get(standardwebhooks.HeaderWebhookID)
		if action := event.GetData().GetAction(); action != nil {
			fmt.Println(id, event.GetType(), action.GetId(), action.GetStatus().GetState())
		} else if rollout := event.GetData().GetRollout(); rollout != nil {
			fmt.Println(id, event.GetType(), rollout.GetId(), rollout.GetState())
		}
	}
}
