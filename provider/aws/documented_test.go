package aws_test

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
)

// documented stands in front of moto, and behaves as AWS documents where moto does not.
type documented struct {
	*sky
	mu sync.Mutex
	conditions
	// backends holds the protocol that classic listeners speak to each node port. moto forgets it.
	backends map[string]string
	written  []call
}

// conditions are the account's circumstances. Each is off at its zero value.
type conditions struct {
	// The quotas of inbound rules in a security group, and of targets in a target group.
	rules, targets int
	// requestTag is the value of KubernetesCluster without which kOps's role may create nothing.
	requestTag string
	// disrupted is an instance whose zone is disrupted; hidden is one that an AWS service manages.
	disrupted, hidden string
}

func (s *sky) behaveAsDocumented() *documented {
	d := &documented{sky: s, backends: map[string]string{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.layer = d.serve
	return d
}

func (d *documented) set(edit func(*conditions)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	edit(&d.conditions)
}

func (d *documented) takeWrites() (written []call) {
	d.mu.Lock()
	defer d.mu.Unlock()
	written, d.written = d.written, nil
	return written
}

// wantWrites checks the writes since they were last taken. Each is an action and some of its parameters.
func (v *vpc) wantWrites(when string, want ...string) {
	v.t.Helper()
	written := v.documented.takeWrites()
	matches := func(c call, text string) bool {
		fields := strings.Fields(text)
		return c.action == fields[0] && !slices.ContainsFunc(fields[1:], func(pair string) bool {
			name, value, _ := strings.Cut(pair, "=")
			return c.form.Get(name) != value
		})
	}
	if !slices.EqualFunc(written, want, matches) {
		var got []string
		for _, c := range written {
			got = append(got, must(url.QueryUnescape(c.body)))
		}
		v.t.Errorf("%s: wrote\n\t%s\nwant\n\t%s", when, strings.Join(got, "\n\t"), strings.Join(want, "\n\t"))
	}
}

// field lists a member of each item of a numbered parameter, such as Targets.member.1.Id.
func (c call) field(list, member string) (all []string) {
	for i := 1; c.form.Has(fmt.Sprint(list, ".", i, ".", member)); i++ {
		all = append(all, c.form.Get(fmt.Sprint(list, ".", i, ".", member)))
	}
	return all
}

func (d *documented) serve(c call) reply {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(writes([]string{c.action})) > 0 {
		d.written = append(d.written, c)
	}
	if d.deniedByKOps(c) {
		return refuse("AccessDenied")(c)
	}
	switch c.action {
	case "DescribeInstances":
		return d.describeInstances(c)
	case "DescribeInstanceTopology":
		return answer(c, "<instanceSet/>") // As for most instance types.
	case "AuthorizeSecurityGroupIngress":
		if d.rules > 0 && d.countRules(c.form.Get("GroupId"))+len(c.field("IpPermissions", "IpProtocol")) > d.rules {
			return refuse("RulesPerSecurityGroupLimitExceeded")(c)
		}
	case "RegisterTargets":
		if d.targets > 0 && d.countTargets(c.form.Get("TargetGroupArn"))+len(c.field("Targets.member", "Id")) > d.targets {
			return refuse("TooManyTargets")(c)
		}
	case "CreateLoadBalancer", "CreateLoadBalancerListeners":
		protocols := c.field("Listeners.member", "InstanceProtocol")
		for i, port := range c.field("Listeners.member", "InstancePort") {
			d.backends[port] = protocols[i]
		}
	case "DescribeLoadBalancers":
		return d.withBackendProtocols(c.forward())
	case "DeleteLoadBalancerListeners":
		return d.deleteListeners(c)
	case "ModifyListener":
		return d.modifyListener(c)
	}
	return c.forward()
}

func (d *documented) deniedByKOps(c call) bool {
	if d.requestTag == "" || !slices.Contains([]string{"CreateLoadBalancer", "CreateListener", "CreateTargetGroup", "CreateSecurityGroup"}, c.action) {
		return false
	}
	list := "Tags.member"
	if c.action == "CreateSecurityGroup" {
		list = "TagSpecification.1.Tag"
	}
	i := slices.Index(c.field(list, "Key"), "KubernetesCluster")
	return i < 0 || c.field(list, "Value")[i] != d.requestTag
}

func (d *documented) describeInstances(c call) reply {
	named := c.values("InstanceId")
	switch {
	case d.disrupted != "" && (len(named) == 0 || slices.Contains(named, d.disrupted)):
		return refuse("Unavailable")(c)
	case d.hidden != "" && slices.Equal(c.values("Filter.1.Value"), []string{d.hidden}):
		return answer(c, "<reservationSet/>")
	}
	return c.forward()
}

func (d *documented) countRules(group string) (n int) {
	for _, p := range must(d.ec2.DescribeSecurityGroups(d.t.Context(), &ec2.DescribeSecurityGroupsInput{GroupIds: []string{group}})).SecurityGroups[0].IpPermissions {
		n += len(p.IpRanges) + len(p.UserIdGroupPairs)
	}
	return n
}

func (d *documented) countTargets(group string) int {
	return len(must(d.elbv2.DescribeTargetHealth(d.t.Context(), &elbv2.DescribeTargetHealthInput{TargetGroupArn: &group})).TargetHealthDescriptions)
}

var classicBackend = regexp.MustCompile(`<InstanceProtocol>\w+</InstanceProtocol><InstancePort>(\d+)<`)

func (d *documented) withBackendProtocols(r reply) reply {
	r.body = classicBackend.ReplaceAllStringFunc(r.body, func(text string) string {
		port := classicBackend.FindStringSubmatch(text)[1]
		if d.backends[port] == "" {
			return text
		}
		return "<InstanceProtocol>" + d.backends[port] + "</InstanceProtocol><InstancePort>" + port + "<"
	})
	return r
}

// deleteListeners gives moto one port at a time, as it deletes nothing when given two.
func (d *documented) deleteListeners(c call) reply {
	for _, port := range c.values("LoadBalancerPorts.member") {
		must(d.elb.DeleteLoadBalancerListeners(d.t.Context(), &elb.DeleteLoadBalancerListenersInput{
			LoadBalancerName: new(c.form.Get("LoadBalancerName")), LoadBalancerPorts: []int32{int32(must(strconv.Atoi(port)))},
		}))
	}
	return answer(c, "")
}

// modifyListener replaces the listener, as moto cannot modify one that speaks TLS, nor attach its new target group.
func (d *documented) modifyListener(c call) reply {
	ctx := d.t.Context()
	old := must(d.elbv2.DescribeListeners(ctx, &elbv2.DescribeListenersInput{ListenerArns: []string{c.form.Get("ListenerArn")}})).Listeners[0]
	protocol := types.ProtocolEnum(c.form.Get("Protocol"))
	var certificates []types.Certificate
	for _, arn := range c.field("Certificates.member", "CertificateArn") {
		certificates = append(certificates, types.Certificate{CertificateArn: &arn})
	}
	switch {
	case protocol != types.ProtocolEnumTls:
		old.SslPolicy = nil
	case c.form.Has("SslPolicy"):
		old.SslPolicy = new(c.form.Get("SslPolicy"))
	case old.Protocol != types.ProtocolEnumTls:
		return reply{http.StatusBadRequest, "<ErrorResponse><Error><Code>ValidationError</Code><Message>A TLS listener needs a security policy</Message></Error></ErrorResponse>"}
	}
	must(d.elbv2.DeleteListener(ctx, &elbv2.DeleteListenerInput{ListenerArn: old.ListenerArn}))
	must(d.elbv2.CreateListener(ctx, &elbv2.CreateListenerInput{
		LoadBalancerArn: old.LoadBalancerArn, Port: old.Port, Protocol: protocol, SslPolicy: old.SslPolicy, Certificates: certificates,
		DefaultActions: []types.Action{{Type: types.ActionTypeEnumForward, TargetGroupArn: new(c.form.Get("DefaultActions.member.1.TargetGroupArn"))}},
	}))
	return answer(c, "")
}
