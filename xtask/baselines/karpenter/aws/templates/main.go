// Command templates prints what Karpenter's AWS provider makes of classes and claims: the request for the launch
// template, and the instance type's labels and capacity. It reads a JSON input from standard input, and opens no
// connection.
package main

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/cel"
	"github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"
)

const region = "us-east-1"

type input struct {
	// InstanceTypes is the path of DescribeInstanceTypes' data by name, as gzipped JSON.
	InstanceTypes string
	Cluster       amifamily.Options
	Launches      []launch
}

type launch struct {
	Class        awsv1.EC2NodeClass
	InstanceType string
	// Claim may be left out, and then so is the template.
	Claim *karpv1.NodeClaim
}

type result struct {
	Template map[string]string   `json:"template"`
	Labels   map[string]string   `json:"labels"`
	Capacity corev1.ResourceList `json:"capacity"`
}

type provider struct {
	cluster     amifamily.Options
	types       map[string]ec2types.InstanceTypeInfo
	expressions *cel.CELEnvironment
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run() error {
	var in input
	if err := json.NewDecoder(os.Stdin).Decode(&in); err != nil {
		return err
	}
	types, err := readTypes(in.InstanceTypes)
	if err != nil {
		return err
	}
	expressions, err := cel.NewEnvironment()
	if err != nil {
		return err
	}
	ctx := coreoptions.ToContext(context.Background(), &coreoptions.Options{})
	ctx = options.ToContext(ctx, &options.Options{
		VMMemoryOverheadPercent: 0.075,
		FeatureGates:            options.FeatureGates{NodeClassCEL: true},
	})
	karpenter := provider{in.Cluster, types, expressions}
	results := make([]result, len(in.Launches))
	for index, each := range in.Launches {
		if results[index], err = karpenter.resolve(ctx, each); err != nil {
			return fmt.Errorf("%s on %s: %w", each.Class.Name, each.InstanceType, err)
		}
	}
	return json.NewEncoder(os.Stdout).Encode(results)
}

func readTypes(path string) (types map[string]ec2types.InstanceTypeInfo, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	err = json.NewDecoder(text).Decode(&types)
	return types, err
}

func (p provider) resolve(ctx context.Context, each launch) (result, error) {
	kubelet, err := awsv1.ParseKubeletConfig(each.Class.Spec.Kubelet)
	if err != nil {
		return result{}, err
	}
	resolver := instancetype.NewDefaultResolver(region, p.expressions)
	kind, err := resolver.Resolve(ctx, p.types[each.InstanceType], nil, &each.Class, kubelet)
	if err != nil {
		return result{}, err
	}
	found := result{Labels: map[string]string{}, Capacity: kind.Capacity}
	for key, requirement := range kind.Requirements {
		if requirement.Len() == 1 {
			found.Labels[key] = requirement.Any()
		}
	}
	if each.Claim != nil {
		found.Template, err = p.template(ctx, each, kind)
	}
	return found, err
}

func (p provider) template(ctx context.Context, each launch, kind *cloudprovider.InstanceType) (map[string]string, error) {
	class := &each.Class
	settings := p.cluster
	settings.InstanceProfile = class.Status.InstanceProfile
	settings.InstanceStorePolicy = class.Spec.InstanceStorePolicy
	settings.AMISelectorTerms = class.Spec.AMISelectorTerms
	settings.AMIs = class.Status.AMIs
	settings.SecurityGroups = class.Status.SecurityGroups
	settings.Labels = launchtemplate.InjectDoNotSyncTaintsLabel(class.AMIFamily(), each.Claim.Labels)
	settings.AssociatePublicIPAddress = class.Spec.AssociatePublicIPAddress
	settings.IPPrefixCount = class.Spec.IPPrefixCount
	limits := func(name string) (amifamily.ENILimits, bool) {
		network := p.types[name].NetworkInfo
		return amifamily.ENILimits{
			DefaultENIs: int(*network.NetworkCards[0].MaximumNetworkInterfaces),
			IPv4PerENI:  int(*network.Ipv4AddressesPerInterface),
		}, true
	}
	capacityType := each.Claim.Labels[karpv1.CapacityTypeLabelKey]
	templates, err := amifamily.NewDefaultResolver(region, limits, p.expressions).
		Resolve(ctx, class, each.Claim, []*cloudprovider.InstanceType{kind}, capacityType, "default", &settings, "", 0)
	if err != nil {
		return nil, err
	}
	userData, err := templates[0].UserData.Script(ctx)
	if err != nil {
		return nil, err
	}
	builder := launchtemplate.NewCreateLaunchTemplateInputBuilder(templates[0], ipFamily(settings.KubeDNSIP), userData)
	return parameters(ctx, builder.Build(ctx))
}

func ipFamily(dns net.IP) corev1.IPFamily {
	if dns != nil && dns.To4() == nil {
		return corev1.IPv6Protocol
	}
	return corev1.IPv4Protocol
}

// recorder stands in for the SDK's HTTP client. It keeps a request's body, and sends nothing.
type recorder struct{ body []byte }

var errNotSent = errors.New("not sent")

func (r *recorder) Do(request *http.Request) (_ *http.Response, err error) {
	r.body, err = io.ReadAll(request.Body)
	return nil, errors.Join(err, errNotSent)
}

// parameters returns the request in the form in which EC2 would get it.
func parameters(ctx context.Context, request *ec2.CreateLaunchTemplateInput) (map[string]string, error) {
	recorded := &recorder{}
	client := ec2.New(ec2.Options{Region: region, HTTPClient: recorded, Retryer: aws.NopRetryer{}})
	if _, err := client.CreateLaunchTemplate(ctx, request); !errors.Is(err, errNotSent) {
		return nil, err
	}
	values, err := url.ParseQuery(string(recorded.body))
	flat := map[string]string{}
	for key := range values {
		flat[key] = values.Get(key)
	}
	return flat, err
}
