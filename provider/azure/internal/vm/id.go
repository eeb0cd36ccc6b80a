// Package vm names Azure's virtual machines and reads them in batches, whether they stand alone or
// belong to a Uniform or a Flexible scale set.
package vm

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Node labels that say where a Node's machine is.
const (
	ManagedLabel       = "kubernetes.azure.com/managed"
	ResourceGroupLabel = "kubernetes.azure.com/resource-group"
)

// Scheme starts every provider id on Azure.
const Scheme = "azure://"

// ID names a machine.
type ID struct {
	Scope
	// Name is the instance number in a Uniform scale set, and the machine's name elsewhere.
	Name string
}

// Scope is a collection of machines that one call can list.
type Scope struct {
	Subscription, ResourceGroup string
	// Set is a Uniform scale set. Machines of a Flexible one belong directly to their resource group.
	Set string
}

// Parse reads a provider id or a resource id, in any case.
func Parse(text string) (ID, error) {
	path := text
	if hasScheme(path) {
		path = path[len(Scheme):]
	}
	p := strings.Split(strings.TrimPrefix(path, "/"), "/")
	is := func(i int, word string) bool { return strings.EqualFold(p[i], word) }
	if len(p) >= 8 && !slices.Contains(p, "") &&
		is(0, "subscriptions") && is(2, "resourceGroups") && is(4, "providers") && is(5, "Microsoft.Compute") {
		id := ID{Scope: Scope{Subscription: p[1], ResourceGroup: p[3]}}
		switch {
		case len(p) == 8 && is(6, "virtualMachines"):
			id.Name = p[7]
			return id, nil
		case len(p) == 10 && is(6, "virtualMachineScaleSets") && is(8, "virtualMachines"):
			// Some installers write the machine's name, <set>_<number>, for its number.
			id.Set, id.Name = p[7], p[9][strings.LastIndex(p[9], "_")+1:]
			if id.Name != "" && strings.Trim(id.Name, "0123456789") == "" {
				return id, nil
			}
		}
	}
	return ID{}, fmt.Errorf("%q is not the id of an Azure virtual machine", text)
}

func hasScheme(text string) bool {
	return len(text) >= len(Scheme) && strings.EqualFold(text[:len(Scheme)], Scheme)
}

// ProviderID is the id as a Node's spec.providerID spells it.
func (id ID) ProviderID() string {
	path := Scheme + "/subscriptions/" + id.Subscription + "/resourceGroups/" + strings.ToLower(id.ResourceGroup) + "/providers/Microsoft.Compute/"
	if id.Set != "" {
		path += "virtualMachineScaleSets/" + id.Set + "/"
	}
	return path + "virtualMachines/" + id.Name
}

// Key is the same for every spelling of one id.
func (id ID) Key() string { return strings.ToLower(id.ProviderID()) }

// Lower is the same for every spelling of one scope.
func (s Scope) Lower() Scope {
	return Scope{strings.ToLower(s.Subscription), strings.ToLower(s.ResourceGroup), strings.ToLower(s.Set)}
}

func (s Scope) String() string {
	if s.Set == "" {
		return "resource group " + s.ResourceGroup
	}
	return "scale set " + s.ResourceGroup + "/" + s.Set
}

// Unmanaged reports whether a Node is none of Azure's business: it is labelled so, or its provider
// id is not an Azure resource's. A damaged resource id is not unmanaged, but an error to report.
func Unmanaged(providerID string, labels map[string]string) bool {
	if strings.EqualFold(labels[ManagedLabel], "false") {
		return true
	}
	return providerID != "" && (!hasScheme(providerID) || !strings.Contains(strings.ToLower(providerID), "subscriptions/"))
}

// ErrNotListed means that a list did not show a machine. That does not prove it gone.
var ErrNotListed = errors.New("not listed by Azure")
