package main

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// results are raw measurements. Times are in seconds, memory in MiB. A part
// that was not run is nil.
type results struct {
	Machine string                `json:"machine"`
	Drains  map[string]comparison `json:"drains,omitempty"`
	Blocked *blockedResult        `json:"blocked,omitempty"`
	Latency *latencyResult        `json:"latency,omitempty"`
	Fleet   *fleetResult          `json:"fleet,omitempty"`
	Idle    []idleResult          `json:"idle,omitempty"`
	Scale   []scaleResult         `json:"scale,omitempty"`
	// rollouts are printed, and not saved: docs/rollouts.md has their figures.
	rollouts []verdict
}

// comparison holds one workload's runs by contender.
type comparison map[string]runs

type runs struct {
	Seconds  samples `json:"seconds"`
	Requests samples `json:"requests"`
	// ClusterCPU is what the control plane and kwok spent during the drain.
	ClusterCPU samples `json:"clusterCPU"`
	AgentCPU   samples `json:"agentCPU,omitempty"`
}

type blockedResult struct {
	Pods int `json:"pods"`
	// Requests is by contender.
	Requests map[string]int `json:"requests"`
}

type latencyResult struct {
	CreateToCordon   samples `json:"createToCordon"`
	BudgetToEviction samples `json:"budgetToEviction"`
	LastPodToResult  samples `json:"lastPodToResult"`
}

type fleetResult struct {
	Runs comparison `json:"runs"`
	// These are of Sluice's runs.
	BudgetWatches samples `json:"budgetWatches"`
	PeakMemory    samples `json:"peakMemory"`
	// LeastServed is the share of its pods that the worst-served node has had
	// evicted at the moment when half of all evictions have been sent.
	LeastServed samples `json:"leastServed"`
	FirstDone   samples `json:"firstDone"`
}

type idleResult struct {
	Pods       int     `json:"pods"`
	Fresh      samples `json:"fresh"`
	AfterDrain samples `json:"afterDrain"`
}

type scaleResult struct {
	Pods int  `json:"pods"`
	Runs runs `json:"runs"`
}

// over returns r, with older results standing in for the parts that it lacks.
func (r results) over(older results) results {
	drains := map[string]comparison{}
	maps.Copy(drains, older.Drains)
	maps.Copy(drains, r.Drains)
	r.Drains = drains
	r.Blocked, r.Latency, r.Fleet = cmp.Or(r.Blocked, older.Blocked), cmp.Or(r.Latency, older.Latency), cmp.Or(r.Fleet, older.Fleet)
	if r.Idle == nil {
		r.Idle = older.Idle
	}
	if r.Scale == nil {
		r.Scale = older.Scale
	}
	return r
}

type samples []float64

func (s *samples) add(value float64) { *s = append(*s, math.Round(value*1e4)/1e4) }

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s samples) min() float64    { return slices.Min(s) }
func (s samples) max() float64    { return slices.Max(s) }
func (s samples) spread() float64 { return s.max() - s.min() }
