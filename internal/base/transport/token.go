package transport

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/credentials"
)

// bearer puts the current token on every call.
type bearer struct {
	token     func() string
	plaintext bool
}

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + b.token()}, nil
}

func (b bearer) RequireTransportSecurity() bool { return !b.plaintext }

// bearer returns nil if the options hold no token.
func (o ClientOptions) bearer() (credentials.PerRPCCredentials, error) {
	switch {
	case o.TokenFile != "":
		file, err := load(o.Log, func(contents [][]byte) (string, error) { return parseToken(string(contents[0])) }, o.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("token file %s: %w", o.TokenFile, err)
		}
		return bearer{file.current, o.Plaintext}, nil
	case o.Token != "":
		token, err := parseToken(o.Token)
		if err != nil {
			return nil, err
		}
		return bearer{func() string { return token }, o.Plaintext}, nil
	}
	return nil, nil
}

// parseToken drops the white space that editors and echo add, which would break
// the header. Its errors never quote the token.
func parseToken(text string) (string, error) {
	token := strings.TrimSpace(text)
	if token == "" {
		return "", errors.New("the token is empty")
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", errors.New("the token must be one word of printable ASCII")
	}
	return token, nil
}
