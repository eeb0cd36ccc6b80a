package rival

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/statusmap"
)

const (
	// cardKey holds a card, in the data of the status ConfigMap.
	cardKey = "autoscaler"
	// longestID keeps a forged card from filling davit's own, which repeats the id.
	longestID = 64
)

// card is how a davit introduces itself to others.
type card struct {
	// Status is the time of the status that it came with. Cluster Autoscaler leaves other keys in place.
	Status time.Time `json:"status"`
	// Since is when the process began to lead, and ID tells it from every other.
	Since time.Time `json:"since"`
	ID    string    `json:"id"`
	// Lease is NAMESPACE/NAME, or empty with leader election off.
	Lease   string          `json:"lease,omitempty"`
	Scan    metav1.Duration `json:"scanInterval"`
	Stopped bool            `json:"stopped,omitempty"`
	Rivals  []fleet.Rival   `json:"rivals,omitempty"`
}

// before puts all davits in one order, which their clocks need not agree on.
func (c card) before(other card) bool {
	return cmp.Or(c.Since.Compare(other.Since), cmp.Compare(c.ID, other.ID)) < 0
}

func (c card) yieldsTo(id string) bool {
	return slices.ContainsFunc(c.Rivals, func(r fleet.Rival) bool { return r.ID == id && r.Prevails })
}

// status is what an autoscaler says of itself. The card is zero unless it is a davit.
type status struct {
	time   time.Time
	groups names
	card   card
	// starting is set while it has yet to read its groups, as after a restart.
	starting bool
}

var (
	timeLine = regexp.MustCompile(`(?m)^(?:time: ['"]?|Cluster-autoscaler status at )(\S+ \S+ [-+]\d{4}|\d+-\d+-\d+T[^\s'"]+)`)
	// proseGroup is for Cluster Autoscaler before 1.30.
	proseGroup = regexp.MustCompile(`(?m)^ +Name: +(.*\S)`)
)

// readStatus returns a zero time for an object that holds no status.
func readStatus(object *corev1.ConfigMap) (s status) {
	text := object.Data[statusmap.StatusKey]
	s.time = parseTime(object.Annotations[statusmap.UpdatedAnnotation])
	if line := timeLine.FindStringSubmatch(text); s.time.IsZero() && line != nil {
		s.time = parseTime(line[1])
	}
	groups := statusmap.Groups(object)
	for _, line := range proseGroup.FindAllStringSubmatch(text, -1) {
		groups = append(groups, line[1])
	}
	s.groups, s.starting = newNames(groups), strings.Contains(text, "Initializing")
	if json.Unmarshal([]byte(object.Data[cardKey]), &s.card) != nil || !s.card.Status.Equal(s.time) || len(s.card.ID) > longestID {
		s.card = card{}
	}
	return s
}

// parseTime goes by the offset alone, as a zone's name may be a number or unknown here.
func parseTime(text string) time.Time {
	if fields := strings.Fields(text); len(fields) >= 3 {
		t, _ := time.Parse("2006-01-02 15:04:05 -0700", strings.Join(fields[:3], " "))
		return t
	}
	t, _ := time.Parse(time.RFC3339, text)
	return t
}

// names are those of groups. Autoscalers spell one group in different cases and under different API hosts.
type names map[string]bool

func newNames(groups []string) names {
	n := names{}
	for _, group := range groups {
		n[plain(group)] = true
	}
	return n
}

func plain(group string) string {
	if _, rest, found := strings.Cut(group, "/projects/"); found && strings.Contains(group, "://") {
		group = rest
	}
	return strings.ToLower(group)
}

func (n names) has(group string) bool { return n[plain(group)] }
