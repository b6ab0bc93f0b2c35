// Package webhooks tests the delivery of events by the real server to the receiver in examples, while both are killed.
package webhooks
