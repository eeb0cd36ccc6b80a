package client

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
)

// object is any resource, or part of one, as JSON.
type object = map[string]any

// bookkeeping are the fields that name a resource or that Azure keeps, in which no write differs.
var bookkeeping = []string{"id", "name", "type", "etag", "provisioningState", "resourceGuid"}

// describeWrite says on one line how a resource would change. current is nil for a new one. A
// sparse write leaves alone the fields that it does not have.
func describeWrite(id string, current, wanted object, sparse bool) string {
	verb := "update"
	if current == nil {
		verb = "create"
	}
	d := difference{sparse: sparse}
	d.compareObjects("", fieldsOf(current), fieldsOf(wanted))
	if len(d.changes) == 0 {
		return verb + " " + resourceName(id) + ", with no field changed"
	}
	return verb + " " + resourceName(id) + ": " + strings.Join(d.changes, "; ")
}

// resourceName is such as "loadBalancers/kubernetes in my-group".
func resourceName(id string) string {
	parsed, err := arm.ParseResourceID(id)
	if err != nil {
		return id
	}
	return shortID(id) + " in " + parsed.ResourceGroupName
}

// shortID drops all of a resource id up to its provider. It leaves other text as it is.
func shortID(text string) string {
	const partsUpToProvider = 7
	parts := strings.Split(text, "/")
	if len(parts) <= partsUpToProvider || !strings.EqualFold(parts[1], "subscriptions") {
		return text
	}
	return strings.Join(parts[partsUpToProvider:], "/")
}

type difference struct {
	sparse  bool
	changes []string
}

func (d *difference) note(format string, args ...any) {
	d.changes = append(d.changes, fmt.Sprintf(format, args...))
}

func (d *difference) compareObjects(prefix string, current, wanted object) {
	for _, field := range keysOf(current, wanted) {
		if wanted[field] != nil || !d.sparse {
			d.compare(prefix+field, current[field], wanted[field])
		}
	}
}

func (d *difference) compare(field string, current, wanted any) {
	currentList, wasList := current.([]any)
	wantedList, isList := wanted.([]any)
	currentObject, _ := current.(object)
	wantedObject, _ := wanted.(object)
	switch before, after := brief(current), brief(wanted); {
	case wasList || isList:
		d.compareLists(field, byName(currentList), byName(wantedList))
	case before == "" && after == "":
		d.compareObjects(field+".", currentObject, wantedObject)
	case before == after, currentObject != nil && strings.EqualFold(before, after): // Ids differ in case.
	case before == "":
		d.note("set %s to %s", field, after)
	case after == "":
		d.note("unset %s (%s)", field, before)
	default:
		d.note("change %s from %s to %s", field, before, after)
	}
}

func (d *difference) compareLists(field string, current, wanted object) {
	for _, key := range keysOf(current, wanted) {
		before, _ := current[key].(object)
		after, _ := wanted[key].(object)
		switch {
		case current[key] == nil:
			d.note("add %s[%s]%s", field, nameOf(wanted[key]), summary(after))
		case wanted[key] == nil:
			d.note("remove %s[%s]%s", field, nameOf(current[key]), summary(before))
		default:
			d.compareObjects(field+"["+nameOf(wanted[key])+"].", fieldsOf(before), fieldsOf(after))
		}
	}
}

func keysOf(a, b object) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

func propertiesOf(resource object) object {
	properties, _ := resource["properties"].(object)
	return properties
}

// fieldsOf lifts a resource's properties to its top, and leaves out the bookkeeping.
func fieldsOf(resource object) object {
	fields := object{}
	maps.Copy(fields, resource)
	maps.Copy(fields, propertiesOf(resource))
	maps.DeleteFunc(fields, func(field string, _ any) bool { return field == "properties" || slices.Contains(bookkeeping, field) })
	return fields
}

// brief spells a plain value or a reference to a resource, and is "" for anything else.
func brief(value any) string {
	switch value := value.(type) {
	case nil, []any:
		return ""
	case object:
		id, _ := value["id"].(string)
		return shortID(id)
	}
	return fmt.Sprint(value)
}

// nameOf tells an item of a list from the others.
func nameOf(item any) string {
	fields, _ := item.(object)
	if name, ok := fields["name"].(string); ok {
		return name
	}
	if text := brief(item); text != "" {
		return text
	}
	return fmt.Sprint(item)
}

func byName(list []any) object {
	items := make(object, len(list))
	for _, item := range list {
		items[strings.ToLower(nameOf(item))] = item
	}
	return items
}

// summary gives the plain fields of a rule, a route or a member, and not what it refers to.
func summary(item object) string {
	var plain []string
	fields := fieldsOf(item)
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		if text := plainText(fields[field]); text != "" {
			plain = append(plain, field+"="+text)
		}
	}
	if len(plain) == 0 {
		return ""
	}
	return " (" + strings.Join(plain, " ") + ")"
}

func plainText(value any) string {
	switch value := value.(type) {
	case object:
		return ""
	case []any:
		var texts []string
		for _, item := range value {
			texts = append(texts, plainText(item))
		}
		return strings.Trim(strings.Join(texts, ","), ",")
	}
	return brief(value)
}
