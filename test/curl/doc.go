// Package curl tests docs/http.md with curl and Python, against a real server, agent and control plane.
// "make test" needs neither program, so the tests are behind the build tag curl, and "make test-http" runs them.
package curl
