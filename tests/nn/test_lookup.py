import torch

from evenhand.core.nn.lookup import sum_embeddings


def test_sum_embeddings_gradient_matches_finite_differences():
    generator = torch.Generator().manual_seed(0)
    embeddings = torch.randn(300, 3, generator=generator, dtype=torch.float64).requires_grad_()
    indices = torch.randint(299, (20, 4), generator=generator, dtype=torch.int32)
    assert torch.autograd.gradcheck(
        lambda e: sum_embeddings(e, indices), embeddings, fast_mode=True
    )
