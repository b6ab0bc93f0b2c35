package web

import (
	"net/http"
	"slices"
	"time"
)

// writeChunkBytes is the least that a client has to read in each writeTimeout.
const writeChunkBytes = 64 << 10

// boundWrites cuts off a client that stops reading. http.Server's WriteTimeout would also cut off every long stream.
func boundWrites(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		bounded := boundedWriter{w, http.NewResponseController(w)}
		next.ServeHTTP(bounded, r)
		// For what is still buffered.
		bounded.startClock()
	})
}

// boundedWriter has a deadline only while it writes, because HTTP/2 resets a quiet stream whose deadline passes.
// Setting a deadline fails only on a closed connection, which the write then reports.
type boundedWriter struct {
	http.ResponseWriter
	control *http.ResponseController
}

func (w boundedWriter) startClock() { _ = w.control.SetWriteDeadline(time.Now().Add(writeTimeout)) }
func (w boundedWriter) stopClock()  { _ = w.control.SetWriteDeadline(time.Time{}) }

func (w boundedWriter) Write(data []byte) (written int, err error) {
	defer w.stopClock()
	for chunk := range slices.Chunk(data, writeChunkBytes) {
		w.startClock()
		n, err := w.ResponseWriter.Write(chunk)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// FlushError and Unwrap are what http.ResponseController looks for.
func (w boundedWriter) FlushError() error {
	w.startClock()
	defer w.stopClock()
	return w.control.Flush()
}

func (w boundedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
