"""The ops whose lowerings have PyTorch's derivatives.

Any lowering is made of primitives, so it can be differentiated. But it may then differ from autograd at a kink, or
give NaN from the side of a `where` that is not taken. So an op is listed only once tests/lowering has compared it with
autograd, and a gradient that reaches any other is refused.
"""

from anyshape._compiler.frontends.torch.lowering.table import op_names

# By `op_name`.
DIFFERENTIABLE = op_names(
    # Element-wise.
    "abs absolute acos acosh add addcdiv addcmul arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan "
    "atan2 atanh ceil clamp clamp_max clamp_min clip cos cosh deg2rad div divide erf erfc exp exp2 expm1 fix "
    "float_power floor fmax fmin fmod frac hypot lerp log log10 log1p log2 logaddexp masked_fill maximum minimum mul "
    "multiply nan_to_num neg negative pow rad2deg reciprocal remainder round rsqrt sgn sigmoid sign sin sinh "
    "special_erf special_erfc special_exp2 special_expit special_expm1 special_log1p special_ndtr sqrt "
    "square sub subtract rsub tan tanh true_divide trunc where "
    # Activations.
    "celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid log_softmax mish prelu relu "
    "relu6 selu silu softmax softmin softplus softshrink softsign tanhshrink threshold _threshold dropout "
    "feature_dropout alpha_dropout fake_quantize_per_channel_affine fake_quantize_per_tensor_affine "
    # Reductions and distances.
    "amax amin cdist cosine_similarity cumprod cumsum cumulative_trapezoid diff dist kthvalue linalg_matrix_norm "
    "linalg_norm linalg_vector_norm logsumexp max mean min msort nanmean nansum norm normalize pairwise_distance "
    "pdist prod sort std std_mean sum sum_to_size topk trace trapezoid trapz var var_mean "
    # Products and layers.
    "addbmm addmm addmv addr baddbmm bilinear bmm cross dot einsum ger inner kron linalg_cross linalg_det det "
    "linalg_inv inverse linalg_matmul linalg_multi_dot linalg_solve linalg_vecdot linear matmul mm mv outer tensordot "
    "vdot conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d batch_norm group_norm instance_norm "
    "layer_norm rms_norm scaled_dot_product_attention embedding lstm lstm_cell gru gru_cell rnn_tanh "
    "rnn_tanh_cell adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d "
    "adaptive_max_pool2d adaptive_max_pool3d avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d "
    "interpolate grid_sample affine_grid pixel_shuffle pixel_unshuffle channel_shuffle fold pad constant_pad_nd "
    "max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices "
    # Losses.
    "binary_cross_entropy_with_logits cross_entropy_loss huber_loss l1_loss mse_loss nll_loss nll_loss_nd "
    "smooth_l1_loss "
    # Copies, views and indexing.
    "H T mH mT adjoint as_strided atleast_1d atleast_2d atleast_3d block_diag broadcast_tensors broadcast_to "
    "cartesian_prod cat chunk clone column_stack concat concatenate contiguous copy diag diag_embed diagflat diagonal "
    "diagonal_scatter dsplit dstack expand expand_as fill fill_diagonal flatten flip fliplr flipud gather getitem "
    "hsplit hstack index_add index_copy index_put index_select masked_scatter masked_select meshgrid "
    "moveaxis movedim narrow permute ravel repeat repeat_interleave reshape reshape_as roll rot90 scatter scatter_add "
    "scatter_reduce select select_scatter setitem slice_scatter split split_with_sizes squeeze stack swapaxes swapdims "
    "t take take_along_dim tensor_split tile transpose tril triu unbind unflatten unfold unsqueeze view view_as "
    "vsplit vstack zero to type type_as float double half bfloat16"
)
