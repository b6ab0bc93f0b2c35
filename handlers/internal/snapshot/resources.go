package snapshot

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Resources is a ResourceList as the scheduler counts it, in a tenth of the memory. It is in order of name.
type Resources []Resource

// Resource is an amount: of CPU in millicores, and of anything else in whole units.
type Resource struct {
	Name   corev1.ResourceName
	Amount int64
}

// newResources leaves out the zeros.
func newResources(list corev1.ResourceList) Resources {
	var r Resources
	for name, quantity := range list {
		if amount := amountOf(name, quantity); amount != 0 {
			r = append(r, Resource{name, amount})
		}
	}
	slices.SortFunc(r, func(a, b Resource) int { return cmp.Compare(a.Name, b.Name) })
	return r
}

func amountOf(name corev1.ResourceName, quantity resource.Quantity) int64 {
	if isCPU(name) {
		return quantity.MilliValue()
	}
	return quantity.Value()
}

// isCPU reports whether amounts of this name are in millicores.
func isCPU(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceRequestsCPU || name == corev1.ResourceLimitsCPU
}

// Of returns one resource's amount.
func (r Resources) Of(name corev1.ResourceName) int64 {
	for _, resource := range r {
		if resource.Name == name {
			return resource.Amount
		}
	}
	return 0
}

// ByName returns the amounts as the API has them.
func (r Resources) ByName() map[string]int64 {
	amounts := make(map[string]int64, len(r))
	for _, resource := range r {
		amounts[string(resource.Name)] = resource.Amount
	}
	return amounts
}

// Plus returns the sum, and changes neither.
func (r Resources) Plus(more Resources) Resources {
	sum := slices.Clone(r)
	for _, resource := range more {
		i, found := slices.BinarySearchFunc(sum, resource.Name, func(r Resource, name corev1.ResourceName) int { return cmp.Compare(r.Name, name) })
		if found {
			sum[i].Amount += resource.Amount
		} else {
			sum = slices.Insert(sum, i, resource)
		}
	}
	return sum
}
