package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/snapshot"
)

// Doubt is something that the model leaves out, and that bears on a pod.
type Doubt struct {
	// What names it, in the same words for every pod.
	What string
	// Minor is set if it rarely changes an outcome.
	Minor bool
}

// Unread words a Doubt that comes from a missing RBAC right.
func Unread(what, right string) string { return what + ", because the agent may not " + right }

// Doubts says what could make AdmitToQuotas or Schedule wrong about a pod.
func (c *Cluster) Doubts(pod snapshot.Pod) []Doubt {
	var doubts []Doubt
	add := func(applies bool, what string, minor bool) {
		if doubt := (Doubt{what, minor}); applies && !slices.Contains(doubts, doubt) {
			doubts = append(doubts, doubt)
		}
	}
	needs, d, s := pod.Needs, c.details, c.storage
	if needs.Scheduler != "" {
		add(true, "the rules of scheduler "+needs.Scheduler+", which is taken to act as the default one", false)
	}
	add(needs.Devices, "which nodes have free devices for ResourceClaims", false)
	if d.NamespacesUnread != "" {
		add(c.meetsNamespaceSelector(pod), Unread("namespace selectors in pod affinity", d.NamespacesUnread), false)
	}
	for _, name := range pod.Claims {
		claim := c.claimOf(pod, name)
		switch {
		case claim == nil:
			add(s.Unread != "", Unread("volumes", s.Unread), false)
		case needsNewVolume(pod, claim):
			class := s.Classes[claim.Class]
			add(s.ClassesUnread != "", Unread("where new volumes can be made", s.ClassesUnread), false)
			add(true, "whether there is storage for new volumes", class != nil && class.Driver != "kubernetes.io/no-provisioner")
		default:
			volume := s.Volumes[claim.Volume]
			add(volume == nil && s.Unread != "", Unread("volumes", s.Unread), false)
			add(c.sharesSingleAttach(pod, claim), "that pods which share a ReadWriteOnce volume start only on the same node", false)
			if volume != nil && volume.Driver != "" {
				add(s.LimitsUnread != "", Unread("limits on attached volumes", s.LimitsUnread), true)
				add(s.Unread != "", Unread("limits on attached volumes", s.Unread), true)
			}
		}
	}
	return doubts
}

func (c *Cluster) meetsNamespaceSelector(pod snapshot.Pod) bool {
	byLabel := func(term *snapshot.Term) bool {
		return term.NamespaceSelector != nil && !term.NamespaceSelector.Empty()
	}
	for term := range c.repelling.Candidates(pod.Labels) {
		if byLabel(term) && term.Selector.Matches(pod.Labels) {
			return true
		}
	}
	return slices.ContainsFunc(pod.Needs.Affinity, byLabel) || slices.ContainsFunc(pod.Needs.AntiAffinity, byLabel)
}

func (c *Cluster) sharesSingleAttach(pod snapshot.Pod, claim *snapshot.Claim) bool {
	return slices.Equal(claim.Modes, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}) &&
		slices.ContainsFunc(c.byClaim[claim.Key], func(user *Pod) bool { return user.UID != pod.UID })
}
