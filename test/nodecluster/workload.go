//go:build linux && realnodes

package nodecluster

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sluice/sluice/test/harness"
)

// Workload makes a fixture's pods run on real nodes. They do nothing, and exit at once on SIGTERM.
func Workload() harness.PodOption {
	return func(p *corev1.PodTemplateSpec) {
		p.Spec.NodeSelector = nil // It selects the fixture's simulated nodes.
		p.Spec.Containers[0].Image, p.Spec.Containers[0].ImagePullPolicy = WorkloadImage, corev1.PullNever
	}
}

// WebServer is a Workload that answers on port 80 with the pod's name, and is
// Ready once it does. It has no preStop hook.
func WebServer() harness.PodOption {
	return func(p *corev1.PodTemplateSpec) {
		Workload()(p)
		main := &p.Spec.Containers[0]
		main.Args = append(main.Args, "-listen=:80")
		main.ReadinessProbe = &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(80)}},
			PeriodSeconds: 1, TimeoutSeconds: 5,
		}
	}
}

// IgnoresSIGTERM makes a Workload run until it is killed.
func IgnoresSIGTERM() harness.PodOption {
	return func(p *corev1.PodTemplateSpec) {
		p.Spec.Containers[0].Args = append(p.Spec.Containers[0].Args, "-ignore-sigterm")
	}
}
