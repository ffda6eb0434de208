"""Scores each method on each protocol, and prints a Markdown table."""

import torch
from scoring import arguments, cases

import sparsect
from sparsect.quality.metrics import score
from sparsect_bundles import load_method, prepare

parser = arguments(__doc__)
parser.add_argument("--methods", nargs="+", default=["fbp", "sart-tv", "tv", "lsaae", "ddoct", "cascade"])
parser.add_argument(
    "--protocols", nargs="+", default=[name for name, each in sparsect.PROTOCOLS.items() if not each.cone]
)
options = parser.parse_args()

print("| Protocol | Method | PSNR | SSIM | VIF | RMSE | Soft-tissue PSNR | Soft-tissue bias | 95% interval covers |")
print("|---" * 9 + "|")
for protocol in options.protocols:
    scored = list(cases(options, protocol))
    for name in options.methods:
        settings = {"filter": "hann"} if (name, protocol) == ("fbp", "lowdose240") else {}
        method, scores, covered = load_method(name, options.weights, **settings), [], []
        try:
            jobs = [prepare(scan, method, fall_back=False) for scan, _ in scored]
        except sparsect.InputError:
            continue  # a fixed network, on a protocol that is not its own
        for job, (_, truth) in zip(jobs, scored, strict=True):
            values, error = job.collect()
            image = torch.tensor(values)
            scores.append(score(image, truth))
            if error is not None:
                covered.append(((image - truth).abs() <= 1.96 * torch.tensor(error))[truth > -950])
        mean = {metric: torch.cat([each[metric] for each in scores]).mean() for metric in scores[0]}
        coverage = f"{torch.cat(covered).float().mean():.1%}" if covered else ""
        print(
            f"| `{protocol}` | {name} | {mean['psnr']:.2f} | {mean['ssim']:.3f} | {mean['vif']:.3f} "
            f"| {mean['rmse']:.1f} | {mean['soft_psnr']:.2f} | {mean['soft_bias']:+.1f} | {coverage} |",
            flush=True,
        )
