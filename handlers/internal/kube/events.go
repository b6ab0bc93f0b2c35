package kube

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/internal/base/spec"
)

const (
	eventTimeout    = 2 * time.Second
	maxEventMessage = 1024
)

// Events posts one action's Kubernetes Events in the background. One that cannot be posted is logged and
// dropped: it must not hold up or fail the action. client-go's recorder is not used because it cannot be
// flushed, and drops all but 25 events on a node.
type Events struct {
	client  *Client
	log     logrus.FieldLogger
	suffix  string
	pending sync.WaitGroup
}

// Events returns a poster whose messages end with the action's id and note.
func (c *Client) Events(log logrus.FieldLogger, action, note string) *Events {
	suffix := " (action " + action + ")"
	if note != "" {
		suffix = " (action " + action + ": " + note + ")"
	}
	return &Events{client: c, log: log, suffix: spec.Clip(escape(suffix), maxEventMessage/2)}
}

// escape spells out control characters and the like: kubectl prints an event's message to a terminal as it is.
func escape(text string) string {
	quoted := strconv.QuoteToGraphic(text)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

// OnNode posts an event of type corev1.EventTypeNormal or corev1.EventTypeWarning.
func (e *Events) OnNode(ctx context.Context, node *corev1.Node, eventType, reason, message string) {
	object := corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
	e.post(ctx, metav1.NamespaceDefault, object, eventType, reason, message)
}

// OnPod posts a warning.
func (e *Events) OnPod(ctx context.Context, pod *model.Pod, reason, message string) {
	object := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	e.post(ctx, pod.Namespace, object, corev1.EventTypeWarning, reason, message)
}

// Flush waits until every event has been posted or dropped.
func (e *Events) Flush() { e.pending.Wait() }

func (e *Events) post(ctx context.Context, namespace string, object corev1.ObjectReference, eventType, reason, message string) {
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta:          metav1.ObjectMeta{GenerateName: "sluice-"},
		InvolvedObject:      object,
		Type:                eventType,
		Reason:              reason,
		Message:             spec.Clip(escape(message), maxEventMessage-len(e.suffix)) + e.suffix,
		Source:              corev1.EventSource{Component: "sluice"},
		ReportingController: "sluice",
		FirstTimestamp:      now,
		LastTimestamp:       now,
		Count:               1,
	}
	e.pending.Go(func() {
		// What has happened is worth recording even if the action has just been canceled.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), eventTimeout)
		defer cancel()
		if _, err := e.client.core.Events(namespace).Create(ctx, event, metav1.CreateOptions{}); err != nil {
			e.log.WithError(classify(createEvents, err)).Warn("Dropped an event")
		}
	})
}
