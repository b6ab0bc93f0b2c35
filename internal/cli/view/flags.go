package view

import "strings"

var flagNames = strings.NewReplacer(
	"allow_running_pods", "--allow-running-pods",
	"any_cordon", "--any-cordon",
	"delete_timeout", "--delete-timeout",
	"eviction_timeout", "--timeout",
	"if_ready_status", "--if-ready-status",
	"load_balancer_hold", "--load-balancer-hold",
	"max_grace_period", "--grace-period",
	"max_unavailable", "--max-unavailable",
	"node_selector", "--selector",
	"node_uid", "--node-uid",
	"pod_selector", "--pod-selector",
	"provider_id", "--provider-id",
	"replace_first", "--replace-first",
	"restore_on_failure", "--restore-on-failure",
	"skip_eviction", "--disable-eviction",
	"skip_volume_wait", "--skip-volume-wait",
	"skip_wait_for_delete_timeout", "--skip-wait-for-delete-timeout",
	"volume_timeout", "--volume-timeout",
	"fallback FALLBACK_DELETE", "--fallback=delete",
	"fallback FALLBACK_FORCE_DELETE", "--fallback=force-delete",
	"FALLBACK_DELETE", "--fallback=delete",
	"FALLBACK_FORCE_DELETE", "--fallback=force-delete",
)

// InFlags rewrites advice that names the API's fields so that it names the
// CLI's flags. Kubernetes names have no underscores, so they pass unchanged.
func InFlags(advice string) string {
	if strings.Contains(advice, "(sluice ") {
		return advice // It gives the command line already.
	}
	return flagNames.Replace(advice)
}
