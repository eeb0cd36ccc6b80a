package aws_test

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8stypes "k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/aws/cloud"
)

const clusterTag = "kubernetes.io/cluster/prod"

// vpc is a cluster's network, with a public subnet in each of two zones and a security group for nodes.
type vpc struct {
	*sky
	id, table, nodeGroup string
	subnets              []string
	kube                 *fake.Clientset
	documented           *documented
	// dryRun, if set, makes the clouds started from now on dry runs.
	dryRun func(context.Context, string)
}

func tagsFor(kind types.ResourceType, pairs ...string) []types.TagSpecification {
	spec := types.TagSpecification{ResourceType: kind}
	for i := 0; i < len(pairs); i += 2 {
		spec.Tags = append(spec.Tags, types.Tag{Key: &pairs[i], Value: &pairs[i+1]})
	}
	if len(pairs) == 0 {
		return nil
	}
	return []types.TagSpecification{spec}
}

func (s *sky) newVPC() *vpc {
	ctx := s.t.Context()
	v := &vpc{sky: s, kube: fake.NewClientset()}
	v.documented = s.behaveAsDocumented()
	v.id = *must(s.ec2.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: new("10.0.0.0/16")})).Vpc.VpcId
	gateway := must(s.ec2.CreateInternetGateway(ctx, &ec2.CreateInternetGatewayInput{})).InternetGateway.InternetGatewayId
	v.table = *must(s.ec2.CreateRouteTable(ctx, &ec2.CreateRouteTableInput{VpcId: &v.id, TagSpecifications: tagsFor(types.ResourceTypeRouteTable, clusterTag, "owned")})).RouteTable.RouteTableId
	must(s.ec2.CreateRoute(ctx, &ec2.CreateRouteInput{RouteTableId: &v.table, DestinationCidrBlock: new("0.0.0.0/0"), GatewayId: gateway}))
	v.subnets = []string{v.addSubnet(0, "a", true, clusterTag, "shared"), v.addSubnet(1, "b", true, clusterTag, "shared")}
	v.nodeGroup = v.addSecurityGroup("nodes", clusterTag, "owned")
	return v
}

func (v *vpc) addSubnet(number int, zone string, public bool, tags ...string) string {
	id := must(v.ec2.CreateSubnet(v.t.Context(), &ec2.CreateSubnetInput{
		VpcId: &v.id, CidrBlock: new(fmt.Sprintf("10.0.%d.0/24", number)), AvailabilityZone: new(region + zone),
		TagSpecifications: tagsFor(types.ResourceTypeSubnet, tags...),
	})).Subnet.SubnetId
	if public {
		must(v.ec2.AssociateRouteTable(v.t.Context(), &ec2.AssociateRouteTableInput{RouteTableId: &v.table, SubnetId: id}))
	}
	return *id
}

func (v *vpc) addSecurityGroup(name string, tags ...string) string {
	return *must(v.ec2.CreateSecurityGroup(v.t.Context(), &ec2.CreateSecurityGroupInput{
		VpcId: &v.id, GroupName: &name, Description: &name, TagSpecifications: tagsFor(types.ResourceTypeSecurityGroup, tags...),
	})).GroupId
}

func (v *vpc) launchTagged(tags ...string) types.Instance {
	return must(v.ec2.RunInstances(v.t.Context(), &ec2.RunInstancesInput{
		MinCount: new(int32(1)), MaxCount: new(int32(1)), ImageId: new("ami-1"), InstanceType: types.InstanceTypeM5Large,
		SubnetId: &v.subnets[0], SecurityGroupIds: []string{v.nodeGroup}, TagSpecifications: tagsFor(types.ResourceTypeInstance, tags...),
	})).Instances[0]
}

// launch starts one of the cluster's instances, and returns its id and its Node.
func (v *vpc) launch() (string, *corev1.Node) {
	id := *v.launchTagged(clusterTag, "owned").InstanceId
	return id, oldNode(id, "aws:///eu-west-1a/"+id)
}

func oldNode(name, providerID string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: k8stypes.UID(name), CreationTimestamp: metav1.NewTime(time.Now().Add(-time.Hour))},
		Spec:       corev1.NodeSpec{ProviderID: providerID},
	}
}

func (v *vpc) cloudConfig(global ...string) string {
	return v.config(append(global, "KubernetesClusterID=prod", "VPC="+v.id)...)
}

// clients hands the cloud a cluster's client.
type clients struct {
	cloudprovider.ControllerClientBuilder
	kube kubernetes.Interface
}

func (c clients) ClientOrDie(string) kubernetes.Interface { return c.kube }

// cloud starts the cloud afresh, with the Nodes that are in v.kube.
func (v *vpc) cloud(global ...string) *cloud.Cloud {
	ctx := v.t.Context()
	c := must(cloud.New(ctx, cloud.Config{Path: v.cloudConfig(global...), Log: v.log(), DryRun: v.dryRun}))
	factory := informers.NewSharedInformerFactory(v.kube, 0)
	c.Initialize(clients{kube: v.kube}, ctx.Done())
	c.SetInformers(factory)
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return c
}

func (v *vpc) register(nodes ...*corev1.Node) {
	for _, node := range nodes {
		must(v.kube.CoreV1().Nodes().Create(v.t.Context(), node, metav1.CreateOptions{}))
	}
}
