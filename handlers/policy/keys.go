package policy

import (
	"strconv"
	"time"

	"k8s.io/utils/ptr"

	"github.com/sluice/sluice/internal/base/yamlfile"
)

// A key is one key of the policy file: how it is read, and how it is written back.
type key struct {
	name  string
	read  func(*Policy, yamlfile.Value) error
	write func(Policy) string
}

var keys = []key{
	{
		"actions",
		func(p *Policy, v yamlfile.Value) (err error) { p.Actions, err = readList(v, readAction); return err },
		func(p Policy) string { return writeList(p.Actions) },
	},
	{
		"protectedNodes",
		func(p *Policy, v yamlfile.Value) (err error) {
			p.ProtectedNodes, err = readList(v, readSelector)
			return err
		},
		func(p Policy) string { return writeList(selectorTexts(p.ProtectedNodes)) },
	},
	{
		"protectedNamespaces",
		func(p *Policy, v yamlfile.Value) (err error) {
			if !v.IsNull() { // Null is not ambiguous here, as the default is an empty list.
				p.ProtectedNamespaces, err = readList(v, readNamespace)
			}
			return err
		},
		func(p Policy) string { return writeList(p.ProtectedNamespaces) },
	},
	{
		"maxFallback",
		func(p *Policy, v yamlfile.Value) (err error) { p.MaxFallback, err = readFallback(v); return err },
		func(p Policy) string { return fallbackName(p.MaxFallback) },
	},
	{
		"minEvictionTimeout",
		func(p *Policy, v yamlfile.Value) (err error) { p.MinEvictionTimeout, err = v.Duration(); return err },
		func(p Policy) string { return p.MinEvictionTimeout.String() },
	},
	{
		"maxConcurrentDrains",
		func(p *Policy, v yamlfile.Value) (err error) { p.MaxConcurrentDrains, err = readLimit(v); return err },
		func(p Policy) string { return p.MaxConcurrentDrains.String() },
	},
	{
		"maxUnavailable",
		func(p *Policy, v yamlfile.Value) error {
			if v.IsNull() {
				return nil
			}
			limit, err := readLimit(v)
			p.MaxUnavailable = &limit
			return err
		},
		func(p Policy) string {
			if p.MaxUnavailable == nil {
				return "null"
			}
			return p.MaxUnavailable.String()
		},
	},
	{
		"noExecutePerZonePerMinute",
		func(p *Policy, v yamlfile.Value) (err error) {
			p.NoExecutePerZonePerMinute, err = v.Count()
			return err
		},
		func(p Policy) string { return strconv.Itoa(p.NoExecutePerZonePerMinute) },
	},
	{
		"allowOutOfServiceTaint",
		func(p *Policy, v yamlfile.Value) (err error) { p.AllowOutOfServiceTaint, err = v.Bool(); return err },
		func(p Policy) string { return strconv.FormatBool(p.AllowOutOfServiceTaint) },
	},
	{
		"writableLabelPrefixes",
		func(p *Policy, v yamlfile.Value) (err error) {
			if !v.IsNull() { // Null is not ambiguous here either.
				p.WritableLabelPrefixes, err = readList(v, readLabelPrefix)
			}
			return err
		},
		func(p Policy) string { return writeList(p.WritableLabelPrefixes) },
	},
	{
		"paused",
		func(p *Policy, v yamlfile.Value) (err error) { p.Paused, err = v.Bool(); return err },
		func(p Policy) string { return strconv.FormatBool(p.Paused) },
	},
	{
		"windows",
		func(p *Policy, v yamlfile.Value) (err error) { p.Windows, err = readEntries(v, readWindow); return err },
		func(p Policy) string { return writeEntries(p.Windows, writeWindow) },
	},
	{
		"freezes",
		func(p *Policy, v yamlfile.Value) (err error) { p.Freezes, err = readEntries(v, readFreeze); return err },
		func(p Policy) string { return writeEntries(p.Freezes, writeFreeze) },
	},
	{
		"maxNodesPerHour",
		func(p *Policy, v yamlfile.Value) (err error) {
			if p.MaxNodesPerHour, err = readPerHour(v); err == nil && p.MaxNodesPerHour == 0 && !v.IsNull() {
				return v.Errorf("0 could mean no node or no limit; write paused: true for the first, or null for the second")
			}
			return err
		},
		func(p Policy) string { return orNull(p.MaxNodesPerHour > 0, strconv.Itoa(p.MaxNodesPerHour)) },
	},
	{
		"limits",
		func(p *Policy, v yamlfile.Value) (err error) {
			p.Limits, err = readEntries(v, readGroupLimit)
			return err
		},
		func(p Policy) string { return writeEntries(p.Limits, writeGroupLimit) },
	},
	{
		"maxPendingPods",
		func(p *Policy, v yamlfile.Value) error {
			if v.IsNull() {
				return nil
			}
			count, err := v.Count()
			p.MaxPendingPods = &count
			return err
		},
		func(p Policy) string {
			return orNull(p.MaxPendingPods != nil, strconv.Itoa(ptr.Deref(p.MaxPendingPods, 0)))
		},
	},
	{
		"deadlineDrainsPerHour",
		func(p *Policy, v yamlfile.Value) (err error) {
			p.DeadlineDrainsPerHour, err = readPerHour(v)
			return err
		},
		func(p Policy) string { return strconv.Itoa(p.DeadlineDrainsPerHour) },
	},
	{
		"deadNodeAfter",
		func(p *Policy, v yamlfile.Value) (err error) {
			if v.IsNull() {
				return nil
			}
			if p.DeadNodeAfter, err = v.Duration(); err == nil && p.DeadNodeAfter < time.Minute {
				return v.Errorf("must be at least 1m, or a node that is only restarting counts as dead; write null for never")
			}
			return err
		},
		func(p Policy) string { return orNull(p.DeadNodeAfter > 0, p.DeadNodeAfter.String()) },
	},
}
