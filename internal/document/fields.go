package document

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Misfit finds the first field of data that does not fit the Go type. The decoder's own errors
// lack list indexes, and for quantities and times any field at all.
func Misfit(t reflect.Type, data []byte, path string) (string, error) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	custom := reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
	var members map[string]json.RawMessage
	var elements []json.RawMessage
	switch {
	case !custom && (t.Kind() == reflect.Struct || t.Kind() == reflect.Map) && json.Unmarshal(data, &members) == nil:
		fields := fieldsOf(t)
		for _, name := range slices.Sorted(maps.Keys(members)) {
			inner := fields[name]
			if t.Kind() == reflect.Map {
				inner = t.Elem()
			}
			if inner == nil {
				continue
			}
			if found, err := Misfit(inner, members[name], strings.TrimPrefix(path+"."+name, ".")); err != nil {
				return found, err
			}
		}
	case !custom && t.Kind() == reflect.Slice && json.Unmarshal(data, &elements) == nil:
		for i, element := range elements {
			if found, err := Misfit(t.Elem(), element, fmt.Sprintf("%s[%d]", path, i)); err != nil {
				return found, err
			}
		}
	case t == reflect.TypeFor[resource.Quantity]() && HasHugeNumber(data):
		return path, fmt.Errorf("%s is out of range", describeValue(data))
	case !json.Valid(data) || json.Unmarshal(data, reflect.New(t).Interface()) != nil:
		return path, fmt.Errorf("must be %s, not %s", describeType(t), describeValue(data))
	}
	return "", nil
}

// fieldsOf maps a struct's JSON names to their types.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	if t.Kind() != reflect.Struct {
		return fields
	}
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields[name] = field.Type
		} else if field.Anonymous {
			maps.Copy(fields, fieldsOf(field.Type))
		}
	}
	return fields
}

// FieldsBeside lists what could stand in the place of an unknown field. The path has no list indexes.
func FieldsBeside(t reflect.Type, path string) string {
	for name := range strings.SplitSeq(path, ".") {
		fields := fieldsOf(t)
		if t = fields[name]; t == nil {
			return "; the fields here are " + strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
		}
		for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
			t = t.Elem()
		}
	}
	return ""
}

func describeType(t reflect.Type) string {
	switch t {
	case reflect.TypeFor[resource.Quantity]():
		return "a quantity such as 2, 500m or 4Gi"
	case reflect.TypeFor[metav1.Duration]():
		return "a duration such as 90s or 10m"
	case reflect.TypeFor[metav1.Time]():
		return "a time such as 2026-01-31T12:00:00Z"
	case reflect.TypeFor[intstr.IntOrString]():
		return "a whole number or text"
	case reflect.TypeFor[[]byte]():
		return "text in base64"
	}
	switch t.Kind() {
	case reflect.String:
		return "text (put it in quotes)"
	case reflect.Bool:
		return "true or false"
	case reflect.Float64:
		return "a number"
	case reflect.Int32:
		return "a whole number of up to 32 bits"
	case reflect.Int, reflect.Int64:
		return "a whole number"
	case reflect.Slice:
		return "a list"
	}
	return "a mapping"
}

// unescape undoes what the converter does for HTML.
var unescape = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&")

func describeValue(data []byte) string {
	data = []byte(unescape.Replace(string(data)))
	switch {
	case data[0] == '{':
		return "a mapping"
	case data[0] == '[':
		return "a list"
	case len(data) > 40:
		return strings.ToValidUTF8(string(data[:40]), "") + "..."
	}
	return string(data)
}

// HasHugeNumber reports whether any value, quoted or not, is a number that is very long or has an
// exponent of three digits or more.
func HasHugeNumber(data []byte) bool {
	for i := 0; i < len(data); i++ {
		start := i
		for i < len(data) && isNumeric(data[i]) {
			i++
		}
		if i-start > 100 {
			return true
		}
		if i-start < len("e100") || isLetter(data, start-1) || isLetter(data, i) {
			continue
		}
		number := data[start:i]
		exponent := bytes.TrimLeft(number[bytes.LastIndexAny(number, "eE")+1:], "+-0")
		if bytes.ContainsAny(number, "eE") && len(exponent) >= 3 && !bytes.ContainsAny(exponent, "-.") {
			return true
		}
	}
	return false
}

func isNumeric(c byte) bool {
	return c >= '0' && c <= '9' || c == '.' || c == '-' || c == '+' || c == 'e' || c == 'E'
}

func isLetter(data []byte, i int) bool {
	return i >= 0 && i < len(data) && (data[i] >= 'a' && data[i] <= 'z' || data[i] >= 'A' && data[i] <= 'Z')
}
