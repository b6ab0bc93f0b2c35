// Package console is the server's web console.
package console

import (
	"net/http"

	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
)

// Options configure New.
type Options struct {
	// Dev says that the server asks for no tokens.
	Dev bool
	Log logrus.FieldLogger
}

// New returns the console. It makes every call through conn, with the visitor's token.
func New(grpc.ClientConnInterface, Options) http.Handler { return http.NewServeMux() }
