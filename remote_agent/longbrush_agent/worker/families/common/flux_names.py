"""Black Forest Labs' names for the layers of FLUX.1 and FLUX.2."""

from longbrush_agent.worker.loading.names import rules

FLUX_NAMING = rules(
    (r"^time_\w+\.timestep_embedder", "time_in"),
    (r"^time_\w+\.text_embedder", "vector_in"),
    (r"^time_\w+\.guidance_embedder", "guidance_in"),
    (r"linear_1", "in_layer"),
    (r"linear_2", "out_layer"),
    (r"^context_embedder", "txt_in"),
    (r"^x_embedder", "img_in"),
    (r"^proj_out", "final_layer.linear"),
    (r"^norm_out\.linear", "final_layer.adaLN_modulation.1"),
    (r"(stream_modulation\w*)\.linear", r"\1.lin"),
    (
        r"^single_transformer_blocks\.(\d+)\.(attn\.to_([qkv]|qkv_mlp_proj)|proj_mlp)\Z",
        r"single_blocks.\1.linear1",
    ),
    (r"^single_transformer_blocks\.(\d+)\.(proj_out|attn\.to_out)", r"single_blocks.\1.linear2"),
    (r"^single_transformer_blocks\.(\d+)\.norm\.linear", r"single_blocks.\1.modulation.lin"),
    (r"^single_transformer_blocks\.(\d+)\.attn\.norm_", r"single_blocks.\1.norm."),
    (r"^transformer_blocks", "double_blocks"),
    (r"norm1\.linear", "img_mod.lin"),
    (r"norm1_context\.linear", "txt_mod.lin"),
    (r"attn\.to_[qkv]", "img_attn.qkv"),
    (r"attn\.add_[qkv]_proj", "txt_attn.qkv"),
    (r"attn\.to_out\.0", "img_attn.proj"),
    (r"attn\.to_add_out", "txt_attn.proj"),
    (r"attn\.norm_added_", "txt_attn.norm."),
    (r"attn\.norm_", "img_attn.norm."),
    (r"norm\.q\Z", "norm.query_norm"),
    (r"norm\.k\Z", "norm.key_norm"),
    (r"ff_context\.", "txt_mlp."),
    (r"ff\.", "img_mlp."),
    (r"net\.0\.proj|linear_in", "0"),
    (r"net\.2|linear_out", "2"),
)
